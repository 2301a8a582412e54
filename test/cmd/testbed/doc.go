// Testbed is every process that the tests put around the monitor, in one static program.
//
//	testbed driver     a CSI driver (package driver)
//	testbed ctl        steers that driver and its FUSE daemons
//	testbed fuse       a FUSE daemon (package filesystem)
//	testbed app        an application (package app)
//	testbed container  sets up a container and becomes the application (package container)
package main
