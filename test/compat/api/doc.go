// Package api describes the exported API of Go packages as lines of text. Each
// line is one fact that an importer can depend on, so a later version is
// compatible if its description still has every line.
package api
