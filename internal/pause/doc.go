// Package pause is a node's emergency stop. What must stop is left to those who ask it.
package pause
