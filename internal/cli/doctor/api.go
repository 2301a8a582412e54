package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/csi-medic/csi-medic/internal/kube"
)

const apiTopic = "API permissions"

func examineAPI(ctx context.Context, opts Options) []Result {
	connect, features := opts.Connect, opts.Features
	const without = "pods are not named, no Event is posted, and only a monitor with --csi-address can remount"
	if connect == nil {
		return plain(well(apiTopic, "a monitor in front of a driver needs none"))
	}
	client, err := connect()
	if errors.Is(err, kube.ErrNoCluster) {
		level := Warn
		if features.Repair || features.Eviction {
			level = Fail
		}
		return plain(Finding{level, apiTopic, "no API server is known", without, "give --kubeconfig, or run in a pod with a service account token"})
	}
	var missing []kube.Permission
	if err == nil {
		missing, err = client.Missing(ctx, features)
	}
	if err != nil {
		return plain(Finding{Fail, apiTopic, err.Error(), without, "check the credentials, and the way from this node to the API server"})
	}
	if len(missing) == 0 {
		return plain(well(apiTopic, "all that these flags need are granted"))
	}
	return assessMissing(missing, opts)
}

// assessMissing gives one finding for each feature that is lost. Losing a report is less than losing a repair.
func assessMissing(missing []kube.Permission, opts Options) (results []Result) {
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
		if feature == kube.FeatureEvents || feature == kube.FeatureCondition || feature == kube.FeatureNodeCondition {
			level = Warn
		}
		lack := Finding{level, apiTopic, "may not " + strings.Join(lacks[feature], ", "), string(feature) + " does not work", feature.Remedy()}
		results = append(results, fixedBy(valuesFor(feature, opts), lack)...)
	}
	return results
}

func valuesFor(feature kube.Feature, opts Options) Values {
	on := switchValues{Enabled: true}
	return map[kube.Feature]Values{
		kube.FeatureEvents:        {Events: on},
		kube.FeatureCondition:     {PodCondition: on},
		kube.FeatureNodeCondition: {NodeCondition: on},
		kube.FeatureRepair:        {Heal: opts.healValue()},
		kube.FeatureSecrets:       {Heal: opts.healValue(), SecretNamespaces: opts.Features.SecretNamespaces},
		kube.FeatureEviction:      {Heal: opts.healValue(), Eviction: on},
	}[feature]
}

// keepSecretNamespaces adds to a result's secretNamespaces those that are granted now, and hold a Secret of one of the node's volumes.
func keepSecretNamespaces(ctx context.Context, opts Options, drivers []*driver, results []Result) {
	i := slices.IndexFunc(results, func(r Result) bool { return len(r.Values.SecretNamespaces) > 0 })
	if i < 0 {
		return
	}
	var used []string
	for _, d := range drivers {
		for _, r := range d.volumes {
			for ref := range r.secrets {
				used = append(used, ref.Namespace)
			}
		}
	}
	used = set(used)
	var missing []kube.Permission
	client, err := opts.Connect()
	if err == nil {
		missing, err = client.Missing(ctx, kube.Features{Repair: true, SecretNamespaces: used})
	}
	if err != nil {
		results[i].Fix += "; keep those that secretNamespaces has now, which could not be found out: " + err.Error()
		return
	}
	granted := slices.DeleteFunc(used, func(namespace string) bool { return slices.Contains(missing, kube.GetSecret(namespace)) })
	results[i].Values.SecretNamespaces = set(slices.Concat(results[i].Values.SecretNamespaces, granted))
}
