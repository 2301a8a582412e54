package plugin

import (
	"encoding/base64"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/csi-medic/csi-medic/test/simulated"
)

func TestKubeconfigWithTheOIDCProviderIsAccepted(t *testing.T) {
	api := simulated.Start(t, func(o *simulated.Objects) { o.AddNode("a1", "a", simulated.Answering()) })
	config, err := clientcmd.LoadFromFile(api.Kubeconfig)
	require.NoError(t, err)
	// The issuer is not asked while the token is valid.
	claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp": %d}`, time.Now().Add(time.Hour).Unix()))
	config.AuthInfos["u"] = &clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
		"idp-issuer-url": config.Clusters["c"].Server, "client-id": "kubectl", "id-token": "e30." + claims + ".signature",
	}}}
	require.NoError(t, clientcmd.WriteToFile(*config, api.Kubeconfig))

	out, err := kubectl(t, api, "status", patient)
	require.NoError(t, err)
	assert.Contains(t, out, "1 of 1 answered")
}
