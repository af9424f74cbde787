"""An operator for one cluster, which does what ./plain does, less its leader election. Usage: widgets.py KUBECONFIG"""

import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kubernetes import client, config, watch

FINALIZER = "example.com/widgets"
GROUP, VERSION, PLURAL = "example.com", "v1", "widgets"

config.load_kube_config(sys.argv[1])
core, custom = client.CoreV1Api(), client.CustomObjectsApi()
due: queue.Queue[tuple[str, str]] = queue.Queue()


def follow(lister: Callable[..., Any], *arguments: str) -> None:
    for event in watch.Watch().stream(lister, *arguments):
        metadata = event["raw_object"]["metadata"]
        due.put((metadata["namespace"], metadata["name"]))


def reconcile(namespace: str, name: str) -> None:
    at = (GROUP, VERSION, namespace, PLURAL, name)
    widget: dict[str, Any] = custom.get_namespaced_custom_object(*at)
    if "deletionTimestamp" in widget["metadata"]:
        with suppress(client.ApiException):
            core.delete_namespaced_config_map(name, namespace)
        custom.patch_namespaced_custom_object(*at, {"metadata": {"finalizers": None}})
        return
    custom.patch_namespaced_custom_object(*at, {"metadata": {"finalizers": [FINALIZER]}})

    reference = {"apiVersion": widget["apiVersion"], "kind": "Widget", "name": name, "uid": widget["metadata"]["uid"]}
    size = str(widget["spec"]["size"])
    made = {"metadata": {"namespace": namespace, "name": name, "ownerReferences": [reference]}, "data": {"size": size}}
    if core.list_namespaced_config_map(namespace, field_selector=f"metadata.name={name}").items:
        core.patch_namespaced_config_map(name, namespace, made)
    else:
        core.create_namespaced_config_map(namespace, made)
        about = {**reference, "namespace": namespace}
        core.create_namespaced_event(namespace, {"metadata": {"generateName": name}, "involvedObject": about, "message": f"Built one of size {size}"})
    custom.patch_namespaced_custom_object_status(*at, {"status": {"phase": "Built"}})


threading.Thread(target=follow, args=(custom.list_cluster_custom_object, GROUP, VERSION, PLURAL)).start()
threading.Thread(target=follow, args=(core.list_config_map_for_all_namespaces,)).start()
while True:
    try:
        reconcile(*due.get())
    except client.ApiException as failure:
        print(failure.status, failure.body, flush=True)
