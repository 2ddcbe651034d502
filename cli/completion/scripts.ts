// No script evaluates what was typed or what is offered. The last line of an answer is `:0` for files, `:4` for the
// choices above it, and `:6` for choices that no space may follow.

/** It needs no bash-completion package. Bash's own words end at each `=`, `:` and `@`, so the line is passed whole. */
const bash = `_nodeward() {
  local line
  COMPREPLY=()
  while IFS= read -r line; do
    case $line in
      :0) compopt -o default 2>/dev/null ;;
      :4) ;;
      :6) compopt -o nospace 2>/dev/null ;;
      *) COMPREPLY+=("$line") ;;
    esac
  done < <(command nodeward __complete_bash "\${COMP_LINE:0:COMP_POINT}" "$2" </dev/null 2>/dev/null)
}
complete -F _nodeward nodeward`;

/** It works both when it is sourced and as the file _nodeward in fpath. */
const zsh = `#compdef nodeward
_nodeward() {
  local -a lines suffix
  lines=("\${(@f)$(command nodeward __complete "\${(@Q)words[2,CURRENT-1]}" "\${(Q)PREFIX}" </dev/null 2>/dev/null)}")
  compset -P 1 '--*='
  case $lines[-1] in
    :0) _files; return ;;
    :6) suffix=(-S '') ;;
  esac
  lines[-1]=()
  lines=("\${(@)lines//:/\\\\:}")
  lines=("\${(@)lines//$'\\t'/:}")
  _describe nodeward lines "\${suffix[@]}"
}
if [[ $funcstack[1] == _nodeward ]]; then _nodeward; else compdef _nodeward nodeward; fi`;

const fish = `function __nodeward_complete
  set -l words (commandline -opc)
  set -e words[1]
  set -l word (commandline -ct | string unescape)
  set -l flag (string match -r -- '^--[^=]*=' "$word")
  set -l lines (command nodeward __complete $words "$word" </dev/null 2>/dev/null)
  if test "$lines[-1]" = :0
    set lines (__fish_complete_path (string replace -r -- '^--[^=]*=' '' "$word")) :0
  end
  set -e lines[-1]
  for line in $lines
    printf '%s%s\\n' "$flag" $line
  end
end
complete -c nodeward -e
complete -c nodeward -f -a '(__nodeward_complete)'`;

export const scripts = { bash, zsh, fish };
