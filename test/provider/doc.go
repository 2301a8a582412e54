// Package provider is a Secrets Store provider that runs inside a test, the
// demo or a benchmark. It listens on a real socket, counts its calls, and can
// be told to hang, fail or reply big. It holds no secrets. Driver is its
// client, with the habits of the Secrets Store driver.
package provider
