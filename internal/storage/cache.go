package storage

import (
	"sync"

	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
)

// fillByList makes the watch cache fill itself from a list. Filling from a watch goes
// through a temporary store in client-go that is keyed by namespace and name, where
// objects of the same name in different projects would overwrite each other.
type fillByList struct{ storage.Interface }

func (fillByList) IsWatchListSemanticsUnSupported() bool { return true }

// withCache puts upstream's watch cache in front of config.Storage. Upstream's own
// decorator leaves no place for fillByList.
func withCache(config cacher.Config, destroyRaw factory.DestroyFunc) (storage.Interface, factory.DestroyFunc, error) {
	raw := config.Storage
	config.Storage, config.Versioner = fillByList{Interface: raw}, storage.APIObjectVersioner{}
	watchCache, err := cacher.NewCacherFromConfig(config)
	if err != nil {
		destroyRaw()
		return nil, nil, err
	}
	delegator := cacher.NewCacheDelegator(watchCache, raw)
	return delegator, sync.OnceFunc(func() {
		delegator.Stop()
		watchCache.Stop()
		destroyRaw()
	}), nil
}
