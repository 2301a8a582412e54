// Package app is the application in the tests' containers: it uses files as it
// is told to, and says what happened.
//
// [Serve] is the application, run as "testbed app", and [Client] talks to it.
// They speak JSON-RPC 1.0 on standard input and output, so a shell can too:
//
//	echo '{"method":"App.Do","params":[{"Op":"read","Path":"/data/f"}]}' | testbed app
//
// Commands run side by side: one that blocks holds up no other.
package app
