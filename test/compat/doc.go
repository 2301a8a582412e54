// Package compat checks that nothing released breaks. Its testdata describes
// the last release, and today's code must still provide all that it lists.
//
// The files are stored, so the checks need no git history. Never edit one to
// make a check pass. After a release, "make compat-record" writes them anew.
package compat
