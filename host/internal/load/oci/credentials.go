package oci

import (
	"context"
	"errors"

	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
)

// UserCredentials returns the logins that docker login made, with its credential helpers.
func UserCredentials(ctx context.Context, registry string) (auth.Credential, error) {
	store, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	if err != nil {
		return auth.EmptyCredential, err
	}
	return credentials.Credential(store)(ctx, registry)
}

// SecretCredentials returns the first login for a registry in the contents of pull secrets, which it
// asks for only when the registry wants a login. No credential helper is ever run.
func SecretCredentials(dockerConfigs func(context.Context) ([][]byte, error)) Credentials {
	return func(ctx context.Context, registry string) (auth.Credential, error) {
		configs, err := dockerConfigs(ctx)
		if err != nil {
			return auth.EmptyCredential, err
		}
		addresses := []string{registry}
		if registry == "registry-1.docker.io" {
			addresses = append(addresses, "index.docker.io", "docker.io")
		}
		for _, config := range configs {
			store, err := credentials.NewMemoryStoreFromDockerConfig(config)
			if err != nil { // it may quote the secret
				return auth.EmptyCredential, errors.New("a pull secret's .dockerconfigjson is not valid; make it with kubectl create secret docker-registry")
			}
			for _, address := range addresses {
				if login, err := store.Get(ctx, address); err == nil && login != auth.EmptyCredential {
					return login, nil
				}
			}
		}
		return auth.EmptyCredential, nil
	}
}
