package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	repair "github.com/csi-medic/csi-medic/recover"
	"github.com/csi-medic/csi-medic/registry/volume"
)

// assessment turns what was found out about one driver into results.
type assessment struct {
	*driver
	opts   Options
	policy repair.Policy
	// level is that of a lack that keeps a repair from working: Fail if repairs were asked for.
	level Level
	// lists has the chart's lists as they must be for this driver and those that are repaired.
	lists   Values
	results []Result
}

func assessDrivers(drivers []*driver, socketDirsInUse []string, opts Options, policy repair.Policy, nodeIsFit bool) (results []Result) {
	for _, d := range drivers {
		a := assessment{driver: d, opts: opts, policy: policy, level: Warn, lists: listsFor(d, drivers, socketDirsInUse, opts)}
		if names(opts.Heal, d.name) {
			a.level = Fail
		}
		a.assess(nodeIsFit)
		results = append(results, a.results...)
	}
	return results
}

// listsFor keeps what works now, since Helm replaces a list whole.
func listsFor(d *driver, all []*driver, socketDirsInUse []string, opts Options) (lists Values) {
	if lists.Heal = opts.healValue(); !names(lists.Heal, d.name) {
		lists.Heal = append(lists.Heal, d.name)
	}
	for _, each := range all {
		if opts.Monitors.Own != nil { // elsewhere, what can be read says nothing of the chart's grants
			lists.Secrets = append(lists.Secrets, each.secrets(func(err error) bool { return err == nil })...)
		}
		if each != d && (!names(lists.Heal, each.name) || each.needsTokens()) {
			continue
		}
		lists.Secrets = append(lists.Secrets, each.secrets(func(error) bool { return true })...)
		if each.socketDir != "" {
			lists.ExtraSocketDirs = append(lists.ExtraSocketDirs, each.socketDir)
		}
	}
	lists.Secrets, lists.ExtraSocketDirs = set(lists.Secrets), set(slices.Concat(lists.ExtraSocketDirs, socketDirsInUse))
	return lists
}

func set(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// secrets returns as "namespace/name" those whose reading ended in this way.
func (d *driver) secrets(ended func(error) bool) (secrets []string) {
	for _, r := range d.volumes {
		for ref, err := range r.secrets {
			if ended(err) {
				secrets = append(secrets, ref.Namespace+"/"+ref.Name)
			}
		}
	}
	return set(secrets)
}

func (d *driver) needsTokens() bool {
	return slices.ContainsFunc(d.volumes, func(r *rehearsal) bool { return errors.Is(r.err, volume.ErrNeedsTokens) })
}

func (a *assessment) add(level Level, found, consequence, fix string, values Values) {
	a.results = append(a.results, Result{Finding{level, repairTopic, a.name + ": " + found, consequence, fix}, a.name, values})
}

func (a *assessment) well(found string) { a.add(OK, found, "", "", Values{}) }

func (a *assessment) assess(nodeIsFit bool) {
	if failing := a.opts.Monitors.failing(a.name); len(failing) > 0 {
		a.add(Fail, fmt.Sprintf("repairs are failing now (volumes: %d); for %s, %s: %s", len(failing), failing[0].Handle, failing[0].Cause, failing[0].Detail),
			"their pods cannot use them", "fix what that names; the runbook has each cause", Values{})
	}
	switch {
	case a.opts.leftToSidecar(a.name):
		a.well("the monitor in front of it repairs its volumes; run doctor in that container to examine it")
		return
	case len(a.volumes) == 0:
		a.well(fmt.Sprintf("its volumes (%d) are on block devices, which are reported and never mounted again", a.blockBacked))
		return
	}
	a.assessHeal()
	a.assessNamespaces()
	a.assessSecrets()
	a.assessRequests()
	a.assessAddresses()
	if len(a.results) > 0 {
		return
	}
	verdict := "a repair would work"
	if !nodeIsFit {
		verdict = "a repair lacks nothing but what is said above"
	}
	a.well(fmt.Sprintf("%s (volumes: %d); %s", verdict, len(a.volumes), strings.Join(a.grounds(), "; ")))
}

// grounds says what a verdict with no lack rests on.
func (a *assessment) grounds() (grounds []string) {
	const containers = "mode containers: %s, and the monitor carries its new mount into containers"
	switch secrets := a.secrets(func(error) bool { return true }); {
	case a.policy.Mode(a.name) == repair.Containers:
		return []string{fmt.Sprintf(containers, "the driver repairs the host")}
	case a.volumes[0].republished:
		return []string{fmt.Sprintf(containers, "kubelet republishes, so the driver repairs the host")}
	case a.opts.CSIAddress != "":
		grounds = []string{"mode remount", "kubelet's requests are recorded, with any Secrets and tokens as they were then"}
	case len(secrets) > 0:
		grounds = []string{"mode remount", "no token is sent", "its Secrets can be read: " + strings.Join(secrets, ", ")}
	default:
		grounds = []string{"mode remount", "no token is sent", "no Secret is named"}
	}
	for _, server := range a.addresses {
		grounds = append(grounds, server.hostPort+" answers")
	}
	if a.blockBacked > 0 {
		grounds = append(grounds, fmt.Sprintf("%d more on block devices are only reported", a.blockBacked))
	}
	return grounds
}

func (a *assessment) assessHeal() {
	if own := a.opts.Monitors.Own; a.level == Warn || (own != nil && !names(own.Heals, a.name)) {
		a.add(a.level, fmt.Sprintf("it is not in the monitor's --heal (volumes: %d)", len(a.volumes)), "its faults are reported, and not repaired",
			"to have them repaired, name it there, and run doctor again", Values{Heal: a.lists.Heal, Secrets: a.lists.Secrets})
	}
}

func (a *assessment) assessNamespaces() {
	var excluded []string
	for _, r := range a.volumes {
		for _, namespace := range r.namespaces {
			if len(a.policy.Namespaces) > 0 && !slices.Contains(a.policy.Namespaces, namespace) {
				excluded = append(excluded, namespace)
			}
		}
	}
	if excluded = set(excluded); len(excluded) > 0 {
		a.add(Warn, "the configuration leaves out the namespaces "+strings.Join(excluded, ", "), "volumes with a pod there are not repaired",
			"list them, if they should be", Values{Config: configValues{Namespaces: set(slices.Concat(a.policy.Namespaces, excluded))}})
	}
}

func (a *assessment) assessSecrets() {
	if a.needsTokens() {
		return // none is read
	}
	const consequence = "every repair of a volume that names one fails"
	if refused := a.secrets(apierrors.IsForbidden); len(refused) > 0 {
		a.add(a.level, "may not get the Secrets "+strings.Join(refused, ", "), consequence,
			"grant them by name, beside any that other nodes need", Values{Heal: a.lists.Heal, Secrets: a.lists.Secrets})
	}
	if missing := a.secrets(apierrors.IsNotFound); len(missing) > 0 {
		a.add(a.level, "these Secrets do not exist: "+strings.Join(missing, ", "), consequence+", and so does a new pod's mount", "make them again", Values{})
	}
}

// assessRequests gives one result for each kind of error, with the first volume that has it.
func (a *assessment) assessRequests() {
	const fails = "their repairs fail"
	left := slices.DeleteFunc(slices.Clone(a.volumes), func(r *rehearsal) bool { return r.err == nil || r.failsForSecret() })
	take := func(is func(*rehearsal) bool, level Level, consequence, fix string, values Values) {
		if i := slices.IndexFunc(left, is); i >= 0 {
			first, before := left[i], len(left)
			left = slices.DeleteFunc(left, is)
			a.add(level, fmt.Sprintf("%v (volumes: %d, such as %s)", first.err, before-len(left), first.ID.Handle), consequence, fix, values)
		}
	}
	is := func(target error) func(*rehearsal) bool {
		return func(r *rehearsal) bool { return errors.Is(r.err, target) }
	}
	take(is(volume.ErrNeedsTokens), Warn, "the monitor does not mount them again; only if the driver repairs the host do containers get that mount",
		"if they mount without a token, use the mode remount",
		Values{Secrets: a.lists.Secrets, Config: configValues{Drivers: map[string]driverValues{a.name: {repair.Remount}}}})
	take(is(errNoSource), a.level, "they are not mounted again", "give --kubeconfig, or run in a pod with a service account token", Values{})
	take(is(volume.ErrNoRequest), a.level, "they are not mounted again", "behind a proxy, replace their pods once; otherwise see NoRequest in docs/events.md", Values{})
	silent := Values{}
	if a.socketDir != "" {
		silent.ExtraSocketDirs = a.lists.ExtraSocketDirs
	}
	take((*rehearsal).driverIsSilent, a.level, fails, "check the driver's pod; a socket outside kubelet's directory must be mounted in the monitor's pod", silent)
	refused := func(r *rehearsal) bool { return apierrors.IsForbidden(r.err) }
	if a.level == Warn {
		left = slices.DeleteFunc(left, refused) // heal grants it, as assessHeal has said
	}
	take(refused, a.level, fails+", and whether they need tokens is not known", "grant it, and run doctor again", Values{Heal: a.lists.Heal})
	take(func(*rehearsal) bool { return true }, a.level, fails, "fix what that names", Values{})
}

// failsForSecret reports whether assessSecrets has said why the requests cannot be built.
func (r *rehearsal) failsForSecret() bool {
	for _, err := range r.secrets {
		if (apierrors.IsForbidden(err) || apierrors.IsNotFound(err)) && err.Error() == r.err.Error() {
			return true
		}
	}
	return false
}

func (a *assessment) assessAddresses() {
	for _, server := range a.addresses {
		what, consequence, level := "the server", "a hung mount of it is not replaced", Warn
		if server.alternative {
			what, consequence, level = "the failover address", "no volume fails over to it", a.level
		}
		switch what += " " + server.hostPort; server.reach {
		case fromNodeOnly:
			a.add(a.level, fmt.Sprintf("%s answers the node, but not this pod: %v", what, server.err), consequence,
				"put the monitor on the node's network", Values{HostNetwork: true})
		case notFromPod:
			a.add(level, fmt.Sprintf("%s does not answer this pod: %v", what, server.err), consequence,
				"if it answers the node, put the monitor on the node's network", Values{HostNetwork: true})
		case fromNowhere:
			a.add(level, fmt.Sprintf("%s does not answer the node: %v", what, server.err), consequence,
				"check the address, the server, and the firewall between", Values{})
		}
	}
}
