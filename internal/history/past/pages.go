package past

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// pageBytes is large, because each page rebuilds the moment. So any replica can answer it, and none keeps anything in between.
const pageBytes = 4 << 20

// Resources returns those of which a moment has objects.
func (p Past) Resources(m *Moment) []schema.GroupResource {
	all := sets.New[schema.GroupResource]()
	for key := range m.Versions {
		all.Insert(p.Source.Mirror.Root.Parse(key).Resource)
	}
	return slices.SortedFunc(maps.Keys(all), func(a, b schema.GroupResource) int { return cmp.Compare(a.String(), b.String()) })
}

// Page returns some of a moment's objects of one kind, if the caller may list those.
func (p Past) Page(ctx context.Context, access Access, m *Moment, resource schema.GroupResource, token string) (page tenantplane.MomentStatus, _ error) {
	root := p.Source.Mirror.Root
	after, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil {
		return page, apierrors.NewBadRequest("spec.continue is not from an earlier page")
	}
	// The token is a key without the root, which is the operator's business.
	from := string(root) + string(after)
	wanted := slices.DeleteFunc(slices.Sorted(maps.Keys(m.Versions)), func(key string) bool { return key <= from || root.Parse(key).Resource != resource })
	var bytes int64
	var allowed keys.Location
	for i, key := range wanted {
		if bytes >= pageBytes {
			page.Continue = base64.RawURLEncoding.EncodeToString([]byte(strings.TrimPrefix(wanted[i-1], string(root))))
			break
		}
		at := root.Parse(key)
		all := at
		all.Namespace, all.Name = "", ""
		if all != allowed {
			if err := access.Check(ctx, "list", all); err != nil {
				return page, err
			}
			allowed = all
		}
		encoded, err := p.encode(ctx, m, key)
		if errors.Is(err, ErrLost) {
			return page, outOfReach("%s: %s", at, err)
		}
		if err != nil {
			return page, err
		}
		page.Objects, bytes = append(page.Objects, runtime.RawExtension{Raw: encoded}), bytes+int64(len(encoded))
	}
	return page, nil
}

func (p Past) encode(ctx context.Context, m *Moment, key string) ([]byte, error) {
	object, err := p.Object(ctx, m, m.Versions[key])
	if err != nil {
		return nil, err
	}
	encoded, err := object.MarshalJSON()
	// It is held once more while the answer is sent.
	return encoded, cmp.Or(err, request.Hold(ctx, 2*int64(len(encoded))))
}
