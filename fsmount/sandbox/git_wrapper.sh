# Stands before git on the PATH of a run in which a repository's config, or part of its work tree, is read-only.
# git_wrapper.py puts before it: $git, the real one; $place, our folder; and $common, the repository's git folder,
# which is empty if the run may write the config.

options=()
while [[ $1 = -* ]]; do
    case $1 in -C | -c | --git-dir | --work-tree | --namespace | --config-env) options+=("$1") && shift ;; esac
    options+=("${@:1:1}") && shift
done
ask() { "$git" "${options[@]}" "$@" 2>/dev/null; }

# Each of these prints the paths that a command would write, from the top of the work tree, with NULs between.
names=(-z --name-only --no-renames --ignore-submodules)
between() { ask diff-tree -r "${names[@]}" "$1" "$2" --; }
edited() { ask -c diff.relative=false diff "${names[@]}" "$@"; }
uncommitted() { edited -- "$@"; edited --cached -- "$@"; }
untracked() { ask ls-files -z --full-name --others "$@"; }
in_commits() { ask rev-list "$@" -- | ask diff-tree --stdin -r -m --root --no-commit-id "${names[@]}"; }

# Sets $flags, and $words before and $paths after a `--`. $1 has the options that take a value.
parse() {
    local valued=" $1 "
    flags=' ' words=() paths=() && shift
    while (($#)); do
        case $1 in
        --) paths=("${@:2}") && break ;;
        -?*) flags+="$1 " && [[ $valued = *" $1 "* || ($1 != --* && $valued = *" -${1: -1} "*) ]] && shift ;;
        *) words+=("${1/#-/@{-1\}}") ;;
        esac
        shift
    done
}
# has LETTERS NAME...: whether one of these options was given.
has() {
    local IFS=' ' pattern flag
    for flag in $flags; do # Git also takes the start of a name.
        [[ $flag = --?* && " ${*:2}" = *" ${flag:2}"* ]] && return
    done
    IFS='|'
    pattern=" (-[a-zA-Z]*[${1:-.}][a-zA-Z]*|--(${*:2})(=[^ ]*)?) "
    [[ $flags =~ $pattern ]]
}
commit_named() {
    ask rev-parse -q --verify "$1^{commit}" ||
        { [[ ! -e $1 ]] && ask for-each-ref --count=1 --format='%(objectname)' "refs/remotes/*/$1" | grep .; }
}

by_checkout() {
    parse '-b -B -c -C --create --force-create --orphan' "$@"
    has p patch && return
    local to
    to=$(commit_named "${words[0]}") && words=("${words[@]:1}")
    paths+=("${words[@]}")
    if ((${#paths[@]})); then
        edited $to -- "${paths[@]}"
    else
        [[ $to ]] && between HEAD "$to"
        has f force discard-changes && uncommitted
    fi
}
by_restore() {
    local source
    [[ " $* " =~ \ (-s\ ?|--source[=\ ])([^\ ]+) ]] && source=${BASH_REMATCH[2]}
    parse '-s --source' "$@"
    has p patch || { has S staged && ! has W worktree; } && return
    has S staged && source=${source:-HEAD}
    edited $source -- "${words[@]}" "${paths[@]}"
}
by_reset() {
    parse '' "$@"
    has '' hard && edited "${words[0]:-HEAD}" --
    has '' merge keep && between HEAD "${words[0]:-HEAD}"
}
autostashed() {
    has '' no-autostash && return
    { has '' autostash || [[ $(ask config --bool "$1.autoStash") = true ]]; } && uncommitted
}
by_merge() {
    parse '-m -F -s -X --message --file --strategy --strategy-option' "$@"
    has '' abort continue quit && return
    for word in "${words[@]:-@{upstream\}}"; do between "$(ask merge-base HEAD "$word")" "$word"; done
    autostashed merge
}
by_rebase() {
    local onto upstream tip
    [[ " $* " =~ \ --onto[=\ ]([^\ ]+) ]] && onto=${BASH_REMATCH[1]}
    parse '-s -X -x -C --onto --exec --strategy --strategy-option' "$@"
    has '' abort continue skip quit edit-todo show-current-patch && return
    upstream=${words[0]:-@{upstream\}} tip=${words[1]:-HEAD}
    autostashed rebase
    between HEAD "$tip"
    [[ ! $onto ]] && ! has ifx interactive force-rebase no-ff exec autosquash root &&
        ask merge-base --is-ancestor "$upstream" "$tip" && return
    between "$tip" "${onto:-$upstream}"
    if has '' root; then in_commits "$tip"; else in_commits --no-merges "$upstream..$tip"; fi
}
by_pick() {
    parse '-m -X --mainline --strategy --strategy-option --cleanup' "$@"
    has '' stdin && words+=($(<"$input"))
    ((${#words[@]})) && in_commits --no-walk "${words[@]}"
}
by_stash() {
    local action=push stash
    [[ $1 && $1 != -* ]] && action=$1 && shift
    parse '-m --message' "$@"
    case $action in
    push | save)
        [[ $action = push ]] && paths+=("${words[@]}") || paths=()
        ((${#paths[@]})) || paths=(:/)
        if has S staged; then edited --cached -- "${paths[@]}"; else uncommitted "${paths[@]}"; fi
        has a all && untracked -- "${paths[@]}"
        has u include-untracked && untracked --exclude-standard -- "${paths[@]}"
        ;;
    pop | apply | branch)
        [[ $action = branch ]] && stash=${words[1]:-0} || stash=${words[0]:-0}
        [[ $stash =~ ^[0-9]{1,6}$ ]] && stash="stash@{$stash}"
        [[ $action = branch ]] && between HEAD "$stash^"
        between "$stash^" "$stash"
        ask ls-tree -r -z --name-only --full-tree "$stash^3"
        ;;
    esac
}
by_patch() {
    parse '-p -C --directory --exclude --include --whitespace' "$@"
    has '' cached check stat numstat summary abort continue skip quit && ! has '' apply && return
    # In both directions, for the two names of a renamed file. `am` writes above the present folder too.
    local reverse top here
    top=$(ask rev-parse --show-toplevel) && here=$top/$(ask rev-parse --show-prefix)
    [[ $command = am ]] || top=$here
    for reverse in '' -R; do
        (cd "$here" && if [[ $input ]]; then cat "$input"; else cat -- "${words[@]}" </dev/null; fi) 2>/dev/null |
            ask -C "$top" apply --numstat -z $reverse | cut -z -f3-
    done
}
by_clean() {
    parse '-e --exclude' "$@"
    has ni dry-run interactive && return
    local which=(--exclude-standard)
    has x && which=()
    has X && which+=(--ignored)
    has d || which+=(--directory)
    untracked "${which[@]}" -- "${words[@]}" "${paths[@]}" | grep -zv '/$'
}
by_removal() {
    parse '' "$@"
    has n dry-run cached || ask ls-files -z --full-name -- "${words[@]}" "${paths[@]}"
}

# Git and we both have to read standard input. This sets $input to a path of it.
keep_input() { file=$(mktemp -p /tmp) && cat >"$file" && exec <"$file" && rm "$file" && input=/proc/$$/fd/0; }

# Git has no hook before it writes files, and it goes on past one that it cannot write.
refuse_half_change() {
    local hooks list=$1
    hooks=$(ask config core.hooksPath)
    [[ $hooks = "$place"/* ]] || return 0
    # What a sparse checkout leaves out need not be written. The hooks see to the rest.
    [[ $list =~ checkout|merge|rebase|reset && $(ask config --bool core.sparseCheckout) = true ]] && return
    "$@" | (cd "$(ask rev-parse --show-toplevel)" && "$hooks/pre-change") || exit
}

# Git replaces its config by a rename, which a mount forbids. So it gets a folder of links and a copy.
with_writable_config() {
    local shadow hook status
    [[ $common && $(ask rev-parse --path-format=absolute --git-common-dir) -ef $common ]] || return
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
    [[ -L $shadow/HEAD ]] || cp "$shadow/HEAD" "$common/HEAD" # Renaming the branch has replaced the link.
    cmp -s "$shadow"/config{.before,} || cat "$shadow/config" >"$place/config"
    exit $status
}

# With our folder as its exec path, git starts its own further steps through this wrapper.
[[ $GIT_EXEC_PATH = "$place/bin" ]] && unset GIT_EXEC_PATH
command=$1 input=
case $command in
pull | worktree) options+=("--exec-path=$place/bin") ;;
checkout | switch) refuse_half_change by_checkout "${@:2}" ;;
cherry-pick | revert)
    [[ " $* " = *" --stdin "* ]] && keep_input
    refuse_half_change by_pick "${@:2}"
    ;;
merge | rebase | reset | restore | stash | clean) refuse_half_change "by_$command" "${@:2}" ;;
rm) refuse_half_change by_removal "${@:2}" ;;
am | apply)
    parse '-p -C --directory --exclude --include --whitespace' "${@:2}"
    [[ ! -t 0 && "${words[*]}" =~ ^(@\{-1\})?$ ]] && ! has '' abort continue skip quit && keep_input
    refuse_half_change by_patch "${@:2}"
    ;;
submodule) # Its first step writes the config.
    [[ " $* " = *" init "* ]] && with_writable_config "$@"
    [[ " $* " = *" update "* && " $* " = *" --init "* ]] && parse '' "${@:2}" &&
        (with_writable_config submodule --quiet init -- "${words[@]:1}" "${paths[@]}")
    ;;
*) # What an alias stands for comes back here. Git finds its other programs on the PATH then.
    ask config "alias.$command" >/dev/null && PATH=$place/bin:$(ask --exec-path):$PATH && options+=("--exec-path=$place/bin")
    ;;
esac
case $command in
push | branch | checkout | switch | remote) with_writable_config "$@" ;;
config) parse '' "${@:2}" && ! has l 'get[a-z-]*' list && (($# > 2)) && [[ ! $2 =~ ^(get|list)$ ]] && with_writable_config "$@" ;;
esac
exec "$git" "${options[@]}" "$@"
