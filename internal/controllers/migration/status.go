package migration

import (
	"fmt"

	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// progressFormat is the message of the condition Running. The API has no field for progress.
const progressFormat = "rewrote %d of %d objects"

// Describe returns the message that Progress reads.
func Describe(done, total int64) string { return fmt.Sprintf(progressFormat, done, total) }

// Progress returns zeros for a migration that has not started.
func Progress(m *migrationv1.StorageVersionMigration) (done, total int64) {
	if running := meta.FindStatusCondition(m.Status.Conditions, string(migrationv1.MigrationRunning)); running != nil {
		_, _ = fmt.Sscanf(running.Message, progressFormat, &done, &total) // Somebody else may have written it.
	}
	return done, total
}

// Outcome returns the condition Succeeded or Failed, whichever is true, or nil.
func Outcome(m *migrationv1.StorageVersionMigration) *metav1.Condition {
	for _, end := range []migrationv1.MigrationConditionType{migrationv1.MigrationSucceeded, migrationv1.MigrationFailed} {
		if meta.IsStatusConditionTrue(m.Status.Conditions, string(end)) {
			return meta.FindStatusCondition(m.Status.Conditions, string(end))
		}
	}
	return nil
}

// HasFailed reports whether the migration has ended badly.
func HasFailed(m *migrationv1.StorageVersionMigration) bool {
	return meta.IsStatusConditionTrue(m.Status.Conditions, string(migrationv1.MigrationFailed))
}
