// Package config reads the configuration file, and follows it as it changes.
// What the settings mean is left to package recover.
package config
