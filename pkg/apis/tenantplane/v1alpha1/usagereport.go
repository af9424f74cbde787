package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// UsageReport asks what projects have used in a period, deleted ones included. It covers the projects of the context that it is sent to, and is not stored.
//
// +kubebuilder:object:root=true
type UsageReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the question.
	Spec UsageReportSpec `json:"spec"`
	// Status is the answer.
	// +optional
	Status UsageReportStatus `json:"status,omitzero"`
}

// UsageReportSpec is a period, which is widened to whole hours. The answer has it as it was taken.
type UsageReportSpec struct {
	// Since is its start.
	Since metav1.Time `json:"since"`
	// Until is its end, which is not part of it. The default is now.
	// +optional
	Until metav1.Time `json:"until,omitzero"`
	// Hourly asks for a line for each hour. Otherwise a project has one for each stretch of hours on one plan.
	Hourly bool `json:"hourly,omitempty"`
	// Organization, if set, leaves out the projects of any other name's.
	Organization string `json:"organization,omitempty"`
	// Project, if set, leaves out the projects of any other name.
	Project string `json:"project,omitempty"`
	// Continue is from the status of the page before.
	Continue string `json:"continue,omitempty"`
}

// UsageReportStatus is one page of the answer.
type UsageReportStatus struct {
	// Lines are sorted by organization, project and time.
	// +listType=atomic
	Lines []UsageLine `json:"lines"`
	// Continue is set if there may be more.
	Continue string `json:"continue,omitempty"`
}

// UsageLine is what one project has used in some hours, on all replicas.
type UsageLine struct {
	// Organization is the project's.
	Organization string `json:"organization"`
	// OrganizationUID tells apart two organizations that have had one name.
	OrganizationUID types.UID `json:"organizationUID"`
	// Project is its name.
	Project string `json:"project"`
	// ProjectUID tells apart two projects that have had one name.
	ProjectUID types.UID `json:"projectUID"`
	// Deleted is true if the project does not exist now.
	Deleted bool `json:"deleted,omitempty"`
	// Plan was in force at the end of each of the hours.
	Plan string `json:"plan,omitempty"`
	// Start is that of the first hour.
	Start metav1.Time `json:"start"`
	// End is that of the last hour.
	End metav1.Time `json:"end"`

	// Requests counts each that the project let in. A watch is one.
	Requests int64 `json:"requests"`
	// BytesSent is the size of their answers' bodies.
	BytesSent int64 `json:"bytesSent"`
	// BytesWritten is the size of the objects that they stored, with their keys.
	BytesWritten int64 `json:"bytesWritten"`
	// CPUMicroseconds is how long they computed.
	CPUMicroseconds int64 `json:"cpuMicroseconds"`
	// StoredByteHours adds up, over the hours, the most that the project stored in each. Events do not count.
	StoredByteHours int64 `json:"storedByteHours"`
	// PeakStoredBytes is the most that it stored in any of them.
	PeakStoredBytes int64 `json:"peakStoredBytes"`
}
