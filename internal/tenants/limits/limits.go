// Package limits is the one table of what a tenant may store and use. The flags, the annotations, a plan's
// fields, their validation and the manual's tables all come from it.
package limits

import (
	"runtime"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// The limits. A row with a PlanField needs a field of that name in PlanLimits, in pkg/apis/tenantplane.
var (
	Objects = add(Limit{
		Name: "max-objects-per-kind", Flag: "max-objects-per-kind", PlanField: "objectsPerKind", Default: 20_000, Of: "objects of one kind in a project",
	})
	Bytes = add(Limit{
		Name: "max-bytes", Flag: "max-project-bytes", PlanField: "bytes", Default: 256 << 20, IsBytes: true, Of: "bytes in a project",
	})
	TotalBytes = add(Limit{
		Name: "max-total-bytes", Flag: "max-organization-bytes", PlanField: "totalBytes", Default: 2 << 30, IsBytes: true, OnOrganization: true,
		Of: "bytes in all of an organization's projects",
	})
	Projects = add(Limit{
		Name: "max-projects", Flag: "max-projects-per-organization", PlanField: "projects", Default: 10_000, OnOrganization: true,
		Of: "projects in an organization",
	})
	Grants = add(Limit{
		Name: "max-objects-per-kind", Flag: "max-bindings-per-organization", Default: 1000, OnOrganization: true,
		Of: "RoleBindings in an organization, and separately its Roles",
	})
	Turns = add(Limit{
		Name: "concurrency", Flag: "project-concurrency", PlanField: "concurrency", Default: int64(max(1, runtime.GOMAXPROCS(0)/2)), DefaultIs: "half the cores",
		Table: Budgets, Of: "requests computing at once",
	})
	Requests = add(Limit{
		Name: "max-requests-inflight", Flag: "max-requests-inflight-per-flow", PlanField: "requestsInflight", Default: 64,
		Table: Budgets, Of: "requests in progress",
	})
	RequestBytes = add(Limit{
		Name: "max-inflight-bytes", Flag: "max-inflight-bytes-per-project", PlanField: "inflightBytes", Default: 32 << 20, IsBytes: true,
		Table: Budgets, Of: "bytes of memory for requests in progress",
	})
	Watches = add(Limit{
		Name: "max-watches", Flag: "max-watches-per-project", PlanField: "watches", Default: 1000, Table: Budgets, Of: "open watches",
	})
	WatchBytes = add(Limit{
		Name: "max-watch-bytes", Flag: "max-watch-bytes-per-project", PlanField: "watchBytes", Default: 64 << 20, IsBytes: true,
		Table: Budgets, Of: "bytes of memory for watches",
	})
	WriteRate = add(Limit{
		Name: "max-write-bytes-per-second", Flag: "max-write-bytes-per-second", PlanField: "writeBytesPerSecond", IsBytes: true,
		DefaultIs: "256Ki for each GiB of etcd's quota", Table: Budgets, Of: "bytes written each second",
	})
	Rules = add(Limit{
		Name: "max-rules-per-subject", Flag: "max-rules-per-subject", PlanField: "rulesPerSubject", Default: 30_000,
		Table: Budgets, Of: "RBAC rules that are bound to one user",
	})
	CRDs = add(Limit{
		Name: "max-crds", Flag: "max-crds-per-project", PlanField: "crds", Default: 100, Table: Definitions, Of: "CRDs in a project",
	})
	CRDBytes = add(Limit{
		Name: "max-crd-bytes", Flag: "max-crd-bytes-per-project", PlanField: "crdBytes", Default: 8 << 20, IsBytes: true,
		Table: Definitions, Of: "bytes of JSON in a project's CRDs; one CRD may have an eighth of these",
	})
	CRDRules = add(Limit{
		Name: "max-crd-rules", Flag: "max-crd-rules-per-project", PlanField: "crdRules", Default: 8000,
		Table: Definitions, Of: "rules (CEL expressions, fields, patterns and versions) in a project's CRDs; one CRD may have a quarter of these",
	})
	AdmissionPolicies = add(Limit{
		Name: "max-admission-policies", Flag: "max-admission-policies-per-project", PlanField: "admissionPolicies", Default: 200,
		Table: Definitions, Of: "admission policies of each kind in a project; it may have twice as many bindings",
	})

	ActivityDays = add(Limit{
		Name: "activity-days", Flag: "activity-days", PlanField: "activityDays", Default: 30, Table: History, Of: "days that activity is kept",
	})
	ActivitiesPerDay = add(Limit{
		Name: "max-activities-per-day", Flag: "max-activities-per-day", PlanField: "activitiesPerDay", Default: 50_000,
		Table: History, Of: "entries in a project each day, before the busiest actors' are summarized",
	})
	HistoryDays = add(Limit{
		Name: "history-days", Flag: "history-days", PlanField: "historyDays", Default: 7, Table: History, Of: "days that old values are kept",
	})
	HistoryBytes = add(Limit{
		Name: "max-history-bytes", Flag: "max-project-history-bytes", PlanField: "historyBytes", Default: 512 << 20, IsBytes: true,
		Table: History, Of: "bytes of a project's old values",
	})
	TotalHistoryBytes = add(Limit{
		Name: "max-total-history-bytes", Flag: "max-organization-history-bytes", PlanField: "totalHistoryBytes", Default: 4 << 30, IsBytes: true,
		OnOrganization: true, Table: History, Of: "bytes of old values in all of an organization's projects, deleted ones included",
	})
)

// Table is one of the manual's tables of limits.
type Table int

const (
	// Storage caps what a tenant holds. An annotation or a plan may set zero, which lets it store nothing more.
	Storage Table = iota
	// Budgets cap what its requests use. Only a flag may be zero, which means no limit.
	Budgets
	// Definitions are as Storage.
	Definitions
	// History caps what is remembered. An annotation or a plan may set zero, which keeps nothing.
	History
)

// Limit is one row.
type Limit struct {
	// Name is that of the annotation after its prefix, and labels the limit in metrics.
	Name, Flag, PlanField string
	// Of says what is counted.
	Of      string
	Default int64
	// DefaultIs describes a default that is not the same on every server.
	DefaultIs string
	Table     Table
	// OnOrganization is true if it limits an organization, and not each project.
	IsBytes, OnOrganization bool

	annotation string
}

// All has every row, in order.
var All []*Limit

func add(row Limit) *Limit {
	row.annotation = tenantplane.GroupName + "/" + row.Name
	All = append(All, &row)
	return &row
}
