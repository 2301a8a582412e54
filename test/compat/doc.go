// Package compat checks that nothing released breaks. Its testdata describes
// the last release, and today's code must still provide all that is there:
//
//	api.txt           the exported Go API, event names and values included
//	importer/         a program that uses that API
//	flags.txt         commands and flags, with their types and defaults
//	config.yaml       every key of the configuration file
//	metrics.txt       metrics, with their types and labels
//	routes.txt        the routes of the HTTP endpoint and of the control socket
//	chart-values.txt  the chart's values
//	state/            what the release wrote before it was killed in mid-repair
//
// The files are stored, so the checks need no git history. Never edit one to
// make a check pass. At a release, run "make compat-record" and add what is new
// to importer/, config.yaml and routes.txt, which are not generated.
package compat
