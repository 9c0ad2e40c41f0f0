# Stands before git on the PATH of a run in which a repository's config, or part of its work tree, is read-only.
# git_wrapper.py puts before it: $git, the real one; $place, our folder; and $common, the repository's git folder.

options=()
while [[ $1 = -* ]]; do
    case $1 in -C | -c | --git-dir | --work-tree | --namespace | --config-env) options+=("$1") && shift ;; esac
    options+=("${@:1:1}") && shift
done
ask() { "$git" "${options[@]}" "$@" 2>/dev/null; }

# Git has no hook before a checkout, and calls none after one that dies at a folder that it cannot make.
refuse_half_checkout() {
    local hooks word name= from=HEAD to
    hooks=$(ask config core.hooksPath)
    [[ $hooks = "$place"/* ]] || return 0
    for word in "${@:2}"; do
        case $word in
        -- | -p | --patch | --onto=*) return 0 ;;
        -) name='@{-1}' ;;
        -*) ;;
        *) name=$word ;;
        esac
        [[ " $* " = *" --onto $word "* ]] && break
    done
    [[ $name && ! " $* " =~ \ (-[a-z]*[bBcC]|--create|--force-create)\ "$name"\  ]] || return 0 # A new branch, at HEAD.
    to=$(ask rev-parse -q --verify "$name^{commit}") || [[ -e $name ]] ||
        to=$(ask for-each-ref --count=1 --format='%(objectname)' "refs/remotes/*/$name")
    [[ $1 = merge ]] && from=$(ask merge-base HEAD "$to")
    [[ $1 = rebase ]] && ask merge-base --is-ancestor "$to" HEAD && return
    [[ $from && $to ]] && ask rev-parse -q --verify HEAD >/dev/null || return 0
    (cd "$(ask rev-parse --show-toplevel)" && "$hooks/pre-checkout" "$from" "$to") || exit
}

# Git replaces its config by a rename, which a mount forbids. So it gets a folder of links and a copy.
with_writable_config() {
    local shadow hook status
    [[ $(ask rev-parse --path-format=absolute --git-common-dir) -ef $common ]] || return
    ask config --local --get-regexp '^include' '^[^/~]' >/dev/null && return # It would not be found from there.
    shadow=$(mktemp -d -p /tmp 2>/dev/null) || return
    trap 'rm -rf "$shadow"' EXIT
    ln -s "$common"/* "$shadow" && cp --remove-destination "$common/config" "$shadow" || return
    cp "$shadow/config" "$shadow/config.before"
    # Hooks get neither that folder nor our setting, since they may work in other repositories.
    mkdir "$shadow/.hooks"
    for hook in "$(ask rev-parse --path-format=absolute --git-path hooks)"/*; do
        [[ -x $hook && $hook != *.sample ]] || continue
        printf '#!%s -p\nunset GIT_COMMON_DIR; %s; exec %q "$@"\n' "$BASH" \
            'GIT_CONFIG_PARAMETERS=${GIT_CONFIG_PARAMETERS%?core.hooksPath*}' "$hook" >"$shadow/.hooks/${hook##*/}"
    done
    chmod -R +x "$shadow/.hooks"
    GIT_COMMON_DIR=$shadow "$git" "${options[@]}" -c core.hooksPath="$shadow/.hooks" "$@"
    status=$?
    cmp -s "$shadow"/config{.before,} || cat "$shadow/config" >"$place/config"
    exit $status
}

# With our folder as its exec path, a pull starts its merge or rebase through this wrapper.
[[ $GIT_EXEC_PATH = "$place/bin" ]] && unset GIT_EXEC_PATH
case " $* " in
" pull "*) options+=("--exec-path=$place/bin") ;;
" checkout "* | " switch "* | " merge "* | " rebase "* | " reset"*" --hard "*) refuse_half_checkout "$@" ;;
esac
case " $* " in
" branch"*" -"[mM]" "* | " branch"*" --move "*) ;; # It would replace the link to HEAD.
" push "* | " branch "* | " checkout "* | " switch "*) with_writable_config "$@" ;;
esac
exec "$git" "${options[@]}" "$@"
