package flat

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// absentMark ends the real name of a namespace that stands for none. No namespace can have such a name,
// so upstream gives each verb the answer that it gives for any that does not exist.
const absentMark = "_"

var requestInfos = &apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// target is where a request really goes.
type target struct {
	in scope.Scope
	// place has no project for all projects, and no namespace for what is cluster-scoped.
	place
	// flat is what the client calls the namespace.
	flat     string
	resource schema.GroupResource
	// columns are those of a custom resource's table, after its name.
	columns []apiextensionsv1.CustomResourceColumnDefinition
	// isServed is false for a kind that the flat cluster lacks. empty is set for one that it only pretends to have.
	isServed bool
	empty    *tenantplane.EmptyKind
}

// question is what a request or an access review is about, in the client's words.
type question struct {
	schema.GroupVersionResource

	verb, namespace, name string
}

// Route is the step that gives a request to a flat cluster the URL of a project, or of all projects.
// It comes before anyone has signed in, so it only reads memory, unless a name that the provider's key has made is not found there.
func (c *Cluster) Route(w http.ResponseWriter, req *http.Request, next request.Next) error {
	name, rest, isFlat := cutPrefix(req.URL.Path)
	if !isFlat {
		return next(w, req)
	}
	location, ctx, in := *req.URL, req.Context(), scope.ForAllProjects()
	location.Path, location.RawPath = rest, ""
	if !apipath.Parse(rest).IsPublic() {
		v, err := c.visitFor(ctx, name, &http.Request{Method: req.Method, URL: &location})
		if err != nil {
			return err
		}
		v.redirect(&location)
		ctx, in = withVisit(ctx, v), v.in
	}
	location.Path = in.Prefix() + location.Path
	routed := req.WithContext(ctx)
	routed.URL = &location
	return next(w, routed)
}

func cutPrefix(path string) (provider, rest string, isFlat bool) {
	tail, isFlat := strings.CutPrefix(path, "/providers/")
	if !isFlat {
		return "", "", false
	}
	provider, tail, _ = strings.Cut(tail, "/")
	rest, isFlat = strings.CutPrefix(tail, "cluster")
	return provider, rest, isFlat && (rest == "" || rest[0] == '/')
}

func (c *Cluster) visitFor(ctx context.Context, name string, req *http.Request) (*visit, error) {
	if !c.HasStarted() {
		return nil, apistatus.Unavailable("the server is starting")
	}
	v := &visit{provider: c.providerNamed(ctx, name), target: target{in: scope.ForAllProjects()}}
	info, err := requestInfos.NewRequestInfo(req)
	if v.provider == nil || err != nil || !info.IsResourceRequest {
		return v, nil //nolint:nilerr // Upstream parses it again, and answers that.
	}
	asked := question{
		GroupVersionResource: schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource},
		verb:                 info.Verb, namespace: info.Namespace, name: info.Name,
	}
	v.target, err = c.targetOf(ctx, v.provider, asked)
	return v, err
}

func (c *Cluster) targetOf(ctx context.Context, p *provider, asked question) (target, error) {
	home, hasHome := c.ProjectOf(ctx, p.Provider, p.Spec.Home)
	if !hasHome {
		return target{in: scope.ForAllProjects()}, nil
	}
	resource := c.Resolver.AtPlatform(asked.GroupVersionResource)
	t := target{in: scope.ForProject(home.Name), place: place{project: home}, resource: asked.GroupResource(), isServed: isServed(resource)}
	if resource.CRD != nil {
		t.columns = columnsOf(resource.CRD, resource.Version)
	}
	if !resource.Exists {
		t.empty = p.emptyKind(asked.GroupVersionResource)
	}
	isMany := asked.verb == "list" || asked.verb == "watch"
	switch {
	case t.resource == kinds.Namespaces && !isMany:
		t.flat = asked.name
	case t.resource == kinds.Namespaces: // They are in every project.
	case resource.Namespaced, !resource.IsListed: // A review may ask about any word, in a namespace.
		t.flat = asked.namespace
	default:
		return t, nil
	}

	name, isFlat := p.names.parse(t.flat)
	if isFlat {
		at, found, err := c.lookUpFreshly(ctx, p, name)
		if found || err != nil {
			t.in, t.place = scope.ForProject(at.project.Name), at
			return t, err
		}
	}
	switch {
	case isMany && (isFlat || t.flat == ""):
		// A watch of a namespace whose project has left must gain its objects if that enrolls again.
		t.in, t.place = scope.ForAllProjects(), place{}
	case t.flat == metav1.NamespaceDefault && (t.resource == kinds.Events || t.resource == kinds.EventsV1) && (asked.verb == "create" || asked.verb == "patch"):
		// client-go always sends the Events of cluster-scoped objects there, and those objects are the home's.
		t.namespace = metav1.NamespaceDefault
	case t.flat != "":
		t.namespace = t.flat + absentMark
	}
	return t, nil
}

// lookUpFreshly does not take a project for gone that another replica has just shown.
func (c *Cluster) lookUpFreshly(ctx context.Context, p *provider, name flatName) (_ place, found bool, _ error) {
	if at, found := c.lookUp(ctx, p, name); found {
		return at, true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, longestCatchUp)
	defer cancel()
	if _, err := c.Source.Mirror.CatchUp(ctx); err != nil {
		return place{}, false, apistatus.Unavailable("this replica cannot show that it has etcd's latest writes")
	}
	at, found := c.lookUp(ctx, p, name)
	return at, found, nil
}

const longestCatchUp = 3 * time.Second

// isServed is false for a backend's kinds, which cannot be listed across projects, and for what tells of one project only.
func isServed(r resources.Resource) bool {
	name := r.GroupResource()
	return r.IsListed && r.Origin != resources.Backend && name.Group != tenantplane.GroupName && kinds.Served(scope.ForProject("any"), name)
}

func (t target) isAbsent() bool { return t.flat != "" && t.namespace == t.flat+absentMark }

// redirect puts the real namespace in a URL that has no prefix.
func (v *visit) redirect(location *url.URL) {
	if v.flat == "" {
		return
	}
	before, after, _ := strings.Cut(location.Path, "/namespaces/"+v.flat)
	if v.in.IsProject() {
		location.Path = before + "/namespaces/" + v.namespace + after
		return
	}
	query := location.Query()
	selector := fields.OneTermEqualSelector("metadata.namespace", v.flat).String()
	// The old form of a watch has one object's name in its path.
	resource, name, _ := strings.Cut(strings.Trim(after, "/"), "/")
	if name != "" {
		selector += "," + fields.OneTermEqualSelector("metadata.name", name).String()
	}
	query.Set("fieldSelector", strings.TrimSuffix(selector+","+query.Get("fieldSelector"), ","))
	location.Path, location.RawQuery = before+"/"+resource, query.Encode()
}
