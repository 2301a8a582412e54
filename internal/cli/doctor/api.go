package doctor

import (
	"context"
	"errors"
	"strings"

	"github.com/csi-medic/csi-medic/internal/kube"
)

const apiTopic = "API permissions"

func examineAPI(ctx context.Context, connect func() (*kube.Client, error), features kube.Features) []Finding {
	const without = "pods are not named, no Event is posted, and only a monitor with --csi-address can remount"
	if connect == nil {
		return []Finding{well(apiTopic, "a monitor in front of a driver needs none")}
	}
	client, err := connect()
	if errors.Is(err, kube.ErrNoCluster) {
		level := Warn
		if features.Repair || features.Eviction {
			level = Fail
		}
		return []Finding{{level, apiTopic, "no API server is known", without, "give --kubeconfig, or run in a pod with a service account token"}}
	}
	var missing []kube.Permission
	if err == nil {
		missing, err = client.Missing(ctx, features)
	}
	if err != nil {
		return []Finding{{Fail, apiTopic, err.Error(), without, "check the credentials, and the way from this node to the API server"}}
	}
	if len(missing) == 0 {
		return []Finding{well(apiTopic, "all that these flags need are granted")}
	}
	return assessMissing(missing)
}

// assessMissing gives one finding for each feature that is lost. Losing a report is less than losing a repair.
func assessMissing(missing []kube.Permission) (findings []Finding) {
	lacks := map[kube.Feature][]string{}
	var features []kube.Feature
	for _, p := range missing {
		if lacks[p.Feature] == nil {
			features = append(features, p.Feature)
		}
		lacks[p.Feature] = append(lacks[p.Feature], p.String())
	}
	for _, feature := range features {
		level := Fail
		if feature == kube.FeatureEvents || feature == kube.FeatureCondition {
			level = Warn
		}
		findings = append(findings, Finding{level, apiTopic, "may not " + strings.Join(lacks[feature], ", "), string(feature) + " does not work", feature.Remedy()})
	}
	return findings
}
