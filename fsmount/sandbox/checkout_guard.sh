# Keeps git from a checkout that could only half succeed, because it changes files that the run cannot write.
# Git does not stop at such a file, and the next `commit -a` would revert it.
#
# This runs as the hooks post-checkout and post-merge, and as pre-change, to which git_wrapper.sh gives the
# paths that a command is about to write.
# checkouts.py puts before it: $top, $own_hooks, $remedy; $hooks_off, which disables the hooks in git's config;
# and `for_read_only`, which calls a command with pathspecs.

plain() {
    GIT_CONFIG_PARAMETERS="${GIT_CONFIG_PARAMETERS:+$GIT_CONFIG_PARAMETERS }$hooks_off" \
        GIT_LITERAL_PATHSPECS=0 GIT_GLOB_PATHSPECS=0 GIT_ICASE_PATHSPECS=0 git -c core.hooksPath=/dev/null "$@"
}
# changed FROM TO: the read-only paths that differ.
changed() { for_read_only plain diff-tree -r -z --name-only --no-renames --ignore-submodules "$1" "$2" --; }
on_paths() { xargs -0r env -u GIT_GLOB_PATHSPECS -u GIT_ICASE_PATHSPECS git --literal-pathspecs "$@" --; }
is_rebasing() { [ -e "$(git rev-parse --git-path rebase-merge)" ] || [ -e "$(git rev-parse --git-path rebase-apply)" ]; }

take_back() {
    # What a sparse checkout leaves out has the tag S, and git did not need to write it.
    changed "$1" HEAD 2>/dev/null | on_paths ls-files -t --cached --others | grep -qv ^S || return 0
    is_rebasing && return
    changed "$1" HEAD | on_paths reset --quiet "$1" &&
        if [ "$hook" = post-checkout ] && [ "$(git rev-parse -q --verify '@{-1}')" = "$1" ]; then
            plain checkout --quiet -
        else # The branch itself has moved.
            plain read-tree -m -u HEAD "$1" && plain reset --soft "$1"
        fi && echo "slotfs: The ${hook#post-} was taken back: $remedy" >&2
    exit 1
}

hook=${0##*/}
if [ "$(git rev-parse --show-toplevel)" = "$top" ]; then
    case $hook in
    pre-change)
        # An index of just those paths lets git match them against the pathspecs.
        index=$(mktemp -u -p /tmp) && trap 'rm -f "$index"' EXIT
        sed -z "s/^/100644 $(git hash-object --stdin </dev/null)\t/" |
            GIT_INDEX_FILE=$index plain -c core.splitIndex=false update-index -z --index-info
        path=$(export GIT_INDEX_FILE="$index" && for_read_only plain -c core.quotePath=false ls-files -- | head -n1)
        if [ "$path" ]; then
            printf 'slotfs: Nothing was changed, because of %s: %s\n' "$path" "$remedy" >&2
            exit 1
        fi
        ;;
    post-checkout) [ "$3" = 1 ] && take_back "$1" ;;
    post-merge) take_back "$(git rev-parse ORIG_HEAD)" ;;
    esac
fi
[ "$hook" != pre-change ] && [ -x "$own_hooks/$hook" ] || exit 0
exec "$own_hooks/$hook" "$@"
