package garbage

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

func TestAMissingOwnerIsGoneOnlyOnceItsCreationMustHaveEnded(t *testing.T) {
	start := time.Now()
	missing := missingOwners{"deleted": {since: start, isProven: true}}
	assert.True(t, missing.isGone("deleted", start))
	assert.False(t, missing.isWaiting(start))
	assert.False(t, missing.isGone("unseen", start))
	assert.False(t, missing.isGone("unseen", start.Add(34*time.Second+mirror.MaxStaleness)))
	assert.True(t, missing.isWaiting(start.Add(2*creationTakes)), "until it has been looked for again")

	missing.forgetOld(start.Add(lastRetry))
	assert.True(t, missing.isGone("unseen", start.Add(lastRetry)))
	missing.forgetOld(start.Add(time.Hour))
	assert.Empty(t, missing)
}

func TestWhich404sAreAboutTheObject(t *testing.T) {
	notes := schema.GroupResource{Group: "example.com", Resource: "notes"}
	for name, test := range map[string]struct {
		err  error
		want bool
	}{
		"the object's":    {err: apierrors.NewNotFound(notes, "x"), want: true},
		"another's":       {err: apierrors.NewNotFound(notes, "y")},
		"its namespace's": {err: apierrors.NewNotFound(kinds.Namespaces, "x")},
		"a proxy's":       {err: apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodGet, notes, "x", "404 page not found", 0, true)},
		"its kind's":      {err: apistatus.Errorf(http.StatusNotFound, "the server could not find the requested resource")},
		"no 404":          {err: apierrors.NewConflict(notes, "x", nil)},
	} {
		assert.Equal(t, test.want, isAbout(test.err, "x"), name)
	}
}
