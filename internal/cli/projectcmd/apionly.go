package projectcmd

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/kube/documents"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// maxManifestBytes is several times the largest charts.
const maxManifestBytes = 64 << 20

// newAPIOnly asks no server. Helm deletes what a later rendering lacks, so the answer must not depend on a moment's discovery.
func newAPIOnly() *cobra.Command {
	return &cobra.Command{
		Use:     "api-only",
		Short:   "Copy manifests from standard input, without the kinds that no project has, such as Deployments",
		Example: "  helm template NAME CHART --include-crds | kubectl project api-only | kubectl apply --server-side -f -",
		Args:    exactArgs(0),
		RunE: func(command *cobra.Command, _ []string) error {
			text, err := documents.Text(http.MaxBytesReader(nil, io.NopCloser(command.InOrStdin()), maxManifestBytes))
			if err != nil {
				return fmt.Errorf("cannot read the manifests, which may have %d bytes: %w", maxManifestBytes, err)
			}
			kept, leftOut, err := apiHalfOf(text)
			if err != nil {
				return err
			}
			for _, name := range leftOut {
				command.PrintErrln("Left out:", printable.Line(name))
			}
			_, err = command.OutOrStdout().Write(kept)
			return err
		},
	}
}

func apiHalfOf(text []byte) (kept []byte, leftOut []string, _ error) {
	all, err := documents.DecodeEdited(text)
	if err != nil {
		return nil, nil, err
	}
	sort := func(item runtime.Object) error {
		object := item.(*unstructured.Unstructured)
		if isNeverInAProject(object.GroupVersionKind()) {
			leftOut = append(leftOut, object.GetKind()+" "+object.GetName())
			return nil
		}
		encoded, err := yaml.Marshal(object.Object)
		kept = fmt.Appendf(kept, "---\n%s", encoded)
		return err
	}
	for i, document := range all {
		object := &unstructured.Unstructured{}
		if utiljson.Unmarshal(document, &object.Object) != nil || object.GetKind() == "" || object.GetAPIVersion() == "" {
			return nil, nil, fmt.Errorf("document %d is no object with an apiVersion and a kind", i+1)
		}
		if object.IsList() && strings.HasSuffix(object.GetKind(), "List") {
			err = object.EachListItem(sort)
		} else {
			err = sort(object)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	return kept, leftOut, nil
}

// isNeverInAProject is true only of Kubernetes' own kinds. A custom kind that the project lacks, or a misspelt one, must fail where it is applied.
func isNeverInAProject(kind schema.GroupVersionKind) bool {
	if !clientscheme.Scheme.Recognizes(kind) && kind.Group != kinds.APIServices.Group {
		return false
	}
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return !kinds.IsBuiltInGroup(kind.Group) || !kinds.MayEverServe(scope.ForProject("any"), resource.GroupResource())
}
