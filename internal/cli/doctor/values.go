package doctor

import (
	"encoding/json"

	repair "github.com/csi-medic/csi-medic/recover"
)

// Result is a finding with, for a lack that the chart can fix, the values that would.
type Result struct {
	Finding
	// Driver is set if the finding is about one.
	Driver string `json:"driver,omitempty"`
	Values Values `json:"values,omitzero"`
}

// Values are some of the chart's. Helm replaces a list whole, so each holds all that this node needs.
type Values struct {
	Heal             []string     `json:"heal,omitempty"`
	Secrets          []string     `json:"secrets,omitempty"`
	SecretNamespaces []string     `json:"secretNamespaces,omitempty"`
	ExtraSocketDirs  []string     `json:"extraSocketDirs,omitempty"`
	HostNetwork      bool         `json:"hostNetwork,omitempty"`
	StateDir         string       `json:"stateDir,omitempty"`
	SELinux          labelValues  `json:"seLinuxOptions,omitzero"`
	Config           configValues `json:"config,omitzero"`
	Events           switchValues `json:"events,omitzero"`
	PodCondition     switchValues `json:"podCondition,omitzero"`
	NodeCondition    switchValues `json:"nodeCondition,omitzero"`
	Eviction         switchValues `json:"eviction,omitzero"`
}

type (
	labelValues struct {
		Type string `json:"type"`
	}
	switchValues struct {
		Enabled bool `json:"enabled"`
	}
	configValues struct {
		Paused     *bool                   `json:"paused,omitempty"`
		Namespaces []string                `json:"namespaces,omitempty"`
		Drivers    map[string]driverValues `json:"drivers,omitempty"`
	}
	driverValues struct {
		Repair repair.Mode `json:"repair"`
	}
)

// fixedBy gives the values to each finding that is a lack.
func fixedBy(values Values, findings ...Finding) (results []Result) {
	for _, f := range findings {
		r := Result{Finding: f}
		if f.Level != OK {
			r.Values = values
		}
		results = append(results, r)
	}
	return results
}

func plain(findings ...Finding) []Result { return fixedBy(Values{}, findings...) }

// Needed merges the values of every failure. Those of a warning are the operator's choice.
func Needed(results []Result) (all Values) {
	for _, r := range results {
		if r.Level == Fail {
			text, _ := json.Marshal(r.Values) // strings and booleans cannot fail,
			_ = json.Unmarshal(text, &all)    // and decoding merges as Helm does
		}
	}
	return all
}
