// Package metrics declares every metric that tenantplane adds to upstream's.
// No label ever holds a tenant's name, nor any other text that a tenant chooses.
package metrics

import (
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The metrics. docs/reference.md describes each.
var (
	UnknownDocuments = counter("discovery_unknown_documents_total", "Discovery bodies of no known kind that were passed on unfiltered.")
	Renders          = counter("discovery_renders_total", "Filtered documents that were rendered rather than served from the cache.")
	ReloadFailures   = counter("policy_reload_failures_total", "Changes to the policy files that were refused.")
	PolicyFilesValid = gauge("policy_files_valid", "1 if the policy files on disk are the ones in force.")
	HiddenRequests   = counterVec("hidden_requests_total", "Requests for resources that policy hides.", "group", "resource", "context")

	BackendAvailable  = gaugeVec("backend_available", "1 if a backend answered its last probe.", "apiservice")
	ReadCacheHits     = counter("backend_read_cache_hits_total", "Backend reads that were answered from memory.")
	ReadCacheBypasses = counterVec("backend_read_cache_bypasses_total", "Requests to a cached backend that went to the backend.", "reason")
	ReadCacheEntries  = gauge("backend_read_cache_informers", "Informers that the read cache is running.")

	MirrorBytes       = gauge("mirror_bytes", "The stored bytes that this replica holds in memory.")
	MirrorDropped     = counter("mirror_dropped_bytes_total", "The stored bytes that this replica has let go of, to stay within --mirror-bytes.")
	MirrorUnmeasured  = gauge("mirror_unmeasured", "The objects whose sizes this replica has yet to read, after its start.")
	MirrorCurrent     = gauge("mirror_current", "1 while this replica can show that it has etcd's recent writes.")
	HistoryBytes      = gauge("watch_history_bytes", "The size of the history that watches resume from.")
	UnreadableObjects = counterVec("unreadable_objects_total", "Times that a stored object could not be decrypted, decoded or converted.", "group", "resource")

	OwnAPIsCacheBytes     = gauge("own_apis_cache_bytes", "The estimated memory of what is compiled from projects' own definitions.")
	OwnAPIsCacheEvictions = counter("own_apis_cache_evictions_total", "Times that something compiled was dropped to make room.")

	BudgetInUse    = gaugeVec("budget_in_use", "How much of a budget all tenants together are using.", "budget")
	BudgetWaits    = counterVec("budget_waits_total", "Times that a request waited because its tenant was at a limit.", "budget")
	BudgetRefusals = counterVec("budget_refusals_total", "Requests and watches that a limit refused or ended.", "budget")
	StalledClients = counter("stalled_clients_total", "Answers that were cut off because the client stopped reading.")

	ConnectionsClosed = counter("connections_closed_total", "Connections that were closed to make room for others.")
	DroppedLogEntries = counter("dropped_log_entries_total", "Entries that were left out of the log, because their line of code was writing too many.")

	HistoryLag    = gaugeVec("history_lag_seconds", "How long ago this replica last stored history.")
	HistoryLosses = counterVec("history_losses_total", "Gaps, entries, old values and usage that history could not record.", "what")

	ControllerLeader = gauge("controller_leader", "1 on the replica that runs the controllers.")
	OldestDeletion   = gaugeVec("oldest_deletion_age_seconds", "How long the oldest unfinished deletion has run.", "kind")
	EtcdSize         = gauge("etcd_size_bytes", "The size of etcd's database.")
	DiskFree         = gaugeVec("disk_free_bytes", "The room on embedded etcd's disk.")
	BackupAge        = gaugeVec("backup_age_seconds", "How long ago the last good scheduled backup was taken.")
	FailedMigrations = gauge("failed_migrations", "Resources whose latest StorageVersionMigration has failed.")
	EtcdQuota        = gauge("etcd_quota_bytes", "The size at which etcd refuses writes.")
)

const namespace = "tenantplane"

func counter(name, help string) *metrics.Counter {
	return register(metrics.NewCounter(&metrics.CounterOpts{Namespace: namespace, Name: name, Help: help}))
}

func counterVec(name, help string, labels ...string) *metrics.CounterVec {
	return register(metrics.NewCounterVec(&metrics.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels))
}

func gauge(name, help string) *metrics.Gauge {
	return register(metrics.NewGauge(&metrics.GaugeOpts{Namespace: namespace, Name: name, Help: help}))
}

func gaugeVec(name, help string, labels ...string) *metrics.GaugeVec {
	return register(metrics.NewGaugeVec(&metrics.GaugeOpts{Namespace: namespace, Name: name, Help: help}, labels))
}

func register[M metrics.Registerable](metric M) M {
	legacyregistry.MustRegister(metric)
	return metric
}
