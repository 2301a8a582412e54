// Package helm holds the chart, and the tests of what it renders.
package helm
