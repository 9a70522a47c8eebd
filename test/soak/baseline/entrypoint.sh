#!/bin/bash
# A trap-and-wait entrypoint of the usual kind. As in Microsoft's sample, the
# trap repeats the removal until the service allows it, which lets a job finish.
set -u

name="$NAME_PREFIX-$RANDOM$RANDOM"
id=''
listener=''

github() {
	curl --silent --show-error --max-time 10 --retry 3 --retry-connrefused \
		--header "Authorization: Bearer $(<"$TOKEN_FILE")" "$@"
}

azure() {
	VSTS_AGENT_INPUT_TOKEN=$(<"$TOKEN_FILE") bin/Agent.Listener "$@" --unattended --auth PAT
}

remove() {
	if [[ $PLATFORM == azure ]]; then
		azure remove
	elif [[ $id ]]; then
		[[ $(github --request DELETE --output /dev/null --write-out '%{http_code}' "$URL/$id") == [24]04 ]]
	fi
}

cleanup() {
	trap '' INT TERM
	until remove; do
		echo "cannot remove $name yet"
		sleep 1
	done
	if [[ $listener ]] && kill "$listener" 2>/dev/null; then
		wait "$listener"
	fi
}

trap cleanup EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

if [[ $PLATFORM == azure ]]; then
	azure configure --url "$URL" --agent "$name" --replace || exit
	bin/Agent.Listener run --once &
else
	reply=$(github --fail --data "{\"name\":\"$name\",\"runner_group_id\":1,\"labels\":[\"self-hosted\"]}" "$URL/generate-jitconfig") || exit
	read -r id config < <(jq --raw-output '"\(.runner.id) \(.encoded_jit_config)"' <<<"$reply")
	ACTIONS_RUNNER_INPUT_JITCONFIG=$config bin/Runner.Listener run &
fi
listener=$!
wait "$listener"
