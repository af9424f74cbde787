// Package version reports versions that are right in a plain `go build`, with no linker flags.
package version

import (
	"runtime/debug"
	"slices"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/component-base/compatibility"
)

// Kubernetes returns the version of the Kubernetes code in the binary. The name follows
// a "+", since a "-" would make a pre-release of it, which Helm's constraints exclude.
func Kubernetes() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	at := slices.IndexFunc(info.Deps, func(module *debug.Module) bool { return module.Path == "k8s.io/kubernetes" })
	if at < 0 {
		return ""
	}
	return info.Deps[at].Version + "+tenantplane"
}

// Own returns tenantplane's module version, or "(devel)".
func Own() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(devel)"
}

// Effective corrects what /version says.
type Effective struct{ compatibility.EffectiveVersion }

// Info replaces the placeholders that upstream's release scripts would fill in.
func (e Effective) Info() *version.Info {
	info := *e.EffectiveVersion.Info()
	if built := Kubernetes(); built != "" {
		info.GitVersion, info.GitCommit = built, ""
	}
	return &info
}
