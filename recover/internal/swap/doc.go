// Package swap puts one mount in the place of another, by descriptors, and holds the old one.
//
// Choosing the new mount is left to packages remount and rebind.
package swap
