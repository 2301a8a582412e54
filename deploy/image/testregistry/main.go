// Command testregistry serves a registry from memory, on loopback, for the cluster's tests.
package main

import (
	"flag"
	"log"
	"net"
	"net/http"

	"github.com/google/go-containerregistry/pkg/registry"
)

func main() {
	port := flag.String("port", "5000", "the port to listen on")
	flag.Parse()
	log.Fatal(http.ListenAndServe(net.JoinHostPort("127.0.0.1", *port), registry.New()))
}
