#!/bin/bash
# Usage: GIT_TOKEN=... run.sh https://HOST/REPOSITORY.git BRANCH COMMAND [ARGUMENT...]
#
# Clones a repository into a sandbox, lets COMMAND change it, and pushes the result to BRANCH. The token stays with
# Berth: the gateway adds it to requests for this one repository, so nothing in the sandbox can read or leak it.
set -euo pipefail

if (($# < 3)) || [[ $1 != https://*/* || -z ${GIT_TOKEN-} ]]; then
    echo "usage: GIT_TOKEN=... $0 https://HOST/REPOSITORY.git BRANCH COMMAND [ARGUMENT...]" >&2
    exit 2
fi
repository=$1 branch=$2
shift 2

secret=git-$$-$RANDOM
berth secret create "$secret" --from-env GIT_TOKEN >/dev/null
trap 'berth secret rm "$secret"' EXIT

# An agent that calls a model gets its key in the same way, as in MODEL_SECRET=claude@api.anthropic.com,header=x-api-key.
sandbox=$(berth create --max-lifetime 2h --secret "$secret@${repository#https://},basic=x-access-token" \
    ${MODEL_SECRET:+--secret "$MODEL_SECRET"})
trap 'berth rm "$sandbox"; berth secret rm "$secret"' EXIT

in_project() {
    berth exec --cwd project "$sandbox" -- "$@" </dev/null
}

berth exec "$sandbox" -- git clone --quiet -- "$repository" project </dev/null
in_project "$@"
in_project git add --all
in_project git -c user.name=Agent -c user.email=agent@example.com commit --quiet --message "Run $1"
in_project git push --quiet origin "HEAD:refs/heads/$branch"

echo "Pushed to $branch. This is what the sandbox asked of the network:"
berth egress "$sandbox"
