// Package csiproxy is the CSI endpoint in front of an unmodified driver.
//
// It listens where kubelet calls and passes every call on. What it does with
// the calls that concern mounts and health is left to package intercept.
package csiproxy
