// Package alerts holds alert rules for several systems, and no code but their tests.
package alerts
