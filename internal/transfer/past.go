package transfer

import (
	"context"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// exportPast reads a project's objects from the server's history.
func exportPast(ctx context.Context, from Client, options ExportOptions, to Sink) (Manifest, error) {
	m := Manifest{ExportedAt: metav1.Now(), Notes: []string{"history lacks Leases, Events and the objects that backends hold"}}
	m.Project = from.Scope.Name
	ask := func(spec tenantplane.MomentSpec) (tenantplane.MomentStatus, error) {
		answer, err := from.Moments.Create(ctx, &tenantplane.Moment{Spec: spec}, metav1.CreateOptions{})
		return answer.Status, err
	}
	moment, err := ask(tenantplane.MomentSpec{At: options.At})
	if err != nil {
		return m, err
	}
	m.Revision = strconv.FormatInt(moment.Revision, 10)
	if len(options.Exclude) > 0 {
		var held []Kind
		for _, resource := range moment.Resources {
			held = append(held, Kind{Resource: resource})
		}
		m.Excluded, err = options.Excluded(from.knownAmong(held))
		if err != nil {
			return m, err
		}
	}
	step, end := options.Progress.Start("Reading "+from.Scope.String(), 0)
	defer end()
	counts := map[Kind]int{}
	for _, resource := range moment.Resources {
		spec := tenantplane.MomentSpec{At: tenantplane.RevisionPrefix + m.Revision, Resource: resource}
		for hasMore := !options.LeavesOut(resource, m.Excluded); hasMore; hasMore = spec.Continue != "" {
			page, err := ask(spec)
			if err != nil {
				return m, fmt.Errorf("cannot read the %s of that moment; to go without them, add --exclude %[1]s: %w", resource, err)
			}
			for _, encoded := range page.Objects {
				object := &unstructured.Unstructured{}
				if err := object.UnmarshalJSON(encoded.Raw); err != nil {
					return m, err
				}
				kind := Kind{Resource: resource, Version: object.GroupVersionKind().Version, Kind: object.GetKind()}
				if err := to.Add(kind, object); err != nil {
					return m, err
				}
				counts[kind]++
				step()
			}
			spec.Continue = page.Continue
		}
	}
	m.SetKinds(counts)
	m.NoteExcluded()
	return m, nil
}
