// Package forward passes gRPC calls on without decoding them.
//
// Any method passes, unary or streaming, with its metadata, deadline, headers,
// trailers and status. A call is sent on once and never repeated. Where it goes
// is left to the caller, who may also take over chosen unary methods.
// A Budget bounds the memory that the messages of all calls take together.
package forward
