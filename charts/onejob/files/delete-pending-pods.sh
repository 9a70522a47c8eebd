#!/bin/sh
# Runs in a pod. Deletes the Pending pods in the namespace $1 that have the labels $2.
service_account_dir=/var/run/secrets/kubernetes.io/serviceaccount
host=$KUBERNETES_SERVICE_HOST
case $host in *:*) host="[$host]" ;; esac

if curl --silent --show-error --fail --output /dev/null --max-time 15 --retry 2 --noproxy '*' --cacert "$service_account_dir/ca.crt" \
	--header "Authorization: Bearer $(cat "$service_account_dir/token")" --request DELETE --get \
	--data-urlencode "labelSelector=$2" --data-urlencode fieldSelector=status.phase=Pending \
	"https://$host:$KUBERNETES_SERVICE_PORT/api/v1/namespaces/$1/pods"; then
	echo "No agent's pod of an earlier revision is still Pending."
else
	echo "Cannot delete the Pending pods of earlier revisions, which KEDA counts as agents. Run:"
	echo "  kubectl --namespace $1 delete pods --field-selector status.phase=Pending --selector '$2'"
fi
