package main

import "github.com/spf13/pflag"

type clusterFlags struct{}

func (*clusterFlags) bind(*pflag.FlagSet) {}

// connectCluster comes before the inventory is built, and reportToCluster after.
func (*daemon) connectCluster() error  { return nil }
func (*daemon) reportToCluster() error { return nil }
