package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const (
	usernameVariable = "REGISTRY_USERNAME"
	passwordVariable = "REGISTRY_PASSWORD"
)

// parseDestination is strict, or a name with no host would go to a public registry.
func parseDestination(destination string) (name.Tag, error) {
	tag, err := name.NewTag(destination, name.StrictValidation)
	if err != nil {
		return name.Tag{}, fmt.Errorf("%q is not REGISTRY/NAME:TAG, such as registry.example/csi-medic:v1: %w", destination, err)
	}
	return tag, nil
}

// push returns the image's name with its digest.
func push(ctx context.Context, destination, version string, programs []string) (string, error) {
	tag, err := parseDestination(destination)
	if err != nil {
		return "", err
	}
	login, err := credentials()
	if err != nil {
		return "", err
	}
	index, err := newIndex(version, programs)
	if err != nil {
		return "", err
	}
	if err := remote.WriteIndex(tag, index, login, remote.WithContext(ctx)); err != nil {
		if refusal, ok := errors.AsType[*transport.Error](err); ok && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden) {
			return "", fmt.Errorf("pushing %s: set %s and %s to an account that may push there: %w", tag, usernameVariable, passwordVariable, err)
		}
		return "", fmt.Errorf("pushing %s: %w", tag, err)
	}
	digest, err := index.Digest()
	return fmt.Sprintf("%s@%s", tag, digest), err
}

// credentials come from the environment, or else from where Docker and Podman keep theirs.
func credentials() (remote.Option, error) {
	username, password := os.Getenv(usernameVariable), os.Getenv(passwordVariable)
	switch {
	case username == "" && password == "":
		return remote.WithAuthFromKeychain(authn.DefaultKeychain), nil
	case username == "" || password == "":
		return nil, fmt.Errorf("set both %s and %s, or neither", usernameVariable, passwordVariable)
	default:
		return remote.WithAuth(&authn.Basic{Username: username, Password: password}), nil
	}
}
