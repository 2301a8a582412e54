package volume

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/status"
)

var (
	// secretName finds secrets outside the field meant for them. Kubelet puts
	// service account tokens in the volume context, and users put passwords in mount options.
	secretName = regexp.MustCompile(`(?i)token|pass|credential|(secret|key)$`)
	// namedValue is "name=value" or "--name value" in a list of options.
	namedValue = regexp.MustCompile(`(?:([\w.-]+)=|--([\w.-]+)\s+)("[^"]*"|[^,\s-][^,\s]*)`)
	// userInfo is the password in a URL.
	userInfo = regexp.MustCompile(`://[^/@\s]*:([^/@\s]+)@`)
	// longWord is a part of a secret, such as one value in a file of credentials, that may be quoted alone.
	longWord = regexp.MustCompile(`[\w+/.~-]{12,}`)
)

// secretBearer is a stage or a publish request.
type secretBearer interface {
	GetSecrets() map[string]string
	GetVolumeContext() map[string]string
	GetVolumeCapability() *csi.VolumeCapability
}

func secretsOf(req secretBearer) []string {
	secrets := slices.Collect(maps.Values(req.GetSecrets()))
	consider := func(name, value string) {
		if secretName.MatchString(name) {
			secrets = append(secrets, value)
		} else if password := userInfo.FindStringSubmatch(value); password != nil {
			secrets = append(secrets, password[1])
		}
	}
	// Some drivers take their mount options from the context.
	lists := slices.Clone(req.GetVolumeCapability().GetMount().GetMountFlags())
	for name, value := range req.GetVolumeContext() {
		consider(name, value)
		lists = append(lists, value)
	}
	for _, list := range lists {
		for _, option := range namedValue.FindAllStringSubmatch(list, -1) {
			consider(option[1]+option[2], strings.Trim(option[3], `"`))
		}
	}
	return slices.DeleteFunc(secrets, func(s string) bool { return strings.TrimSpace(s) == "" })
}

func (r Requests) secrets() []string {
	secrets := secretsOf(r.Stage)
	for _, publish := range r.Publish {
		secrets = append(secrets, secretsOf(publish)...)
	}
	return secrets
}

// HoldSecrets reports whether the requests carry a secret, in any field.
func (r Requests) HoldSecrets() bool { return len(r.secrets()) > 0 }

// maxMessage bounds a driver's message, which may be a mount helper's whole output.
const maxMessage = 2048

// Redact returns a driver's error with its status code, and without any secret
// of the requests: plain, quoted, or encoded as JSON, in a URL or in base64.
func (r Requests) Redact(err error) error {
	var forms []string
	for _, secret := range r.secrets() {
		asJSON, _ := json.Marshal(secret) // a string cannot fail
		quoted := strconv.Quote(secret)
		forms = append(forms, secret, strings.TrimSpace(secret), quoted[1:len(quoted)-1], string(asJSON[1:len(asJSON)-1]),
			url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret)))
		forms = append(forms, longWord.FindAllString(secret, -1)...)
		for _, password := range userInfo.FindAllStringSubmatch(secret, -1) {
			forms = append(forms, password[1])
		}
	}
	// Longest first, so that a secret within another leaves nothing of the longer.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	var pairs []string
	for _, form := range slices.Compact(forms) {
		pairs = append(pairs, form, "[redacted]")
	}
	st := status.Convert(err)
	message := strings.NewReplacer(pairs...).Replace(st.Message())
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "…"
	}
	return status.Error(st.Code(), message)
}
