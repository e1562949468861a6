# shellcheck shell=bash
# Bash completion for nbdcrypt. Commands, options and their values all come from --help.

# Add the arguments that begin with $current. They are never expanded.
_nbdcrypt_offer() {
    local candidate
    for candidate; do
        [[ $candidate == "$current"* ]] && COMPREPLY+=("$candidate")
    done
}

_nbdcrypt_offer_files() {
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen "$1" -- "$current")
}

_nbdcrypt_offer_names() {
    local path directory=${NBDCRYPT_CONFIG_DIR:-/etc/nbdcrypt} paths=(/dev/nbdcrypt/*)
    [[ $1 == disable || $1 == service ]] && paths=("$directory"/*.conf)
    for path in "${paths[@]%.conf}"; do
        [[ $path == *'/*' ]] || _nbdcrypt_offer "${path##*/}"
    done
}

# $1 is what the help calls the value, and $2 its description. Either may list the choices.
_nbdcrypt_offer_value() {
    local choices list='^[a-z0-9_]+(, [a-z0-9_]+)* or [a-z0-9_]+'
    case $1 in
    FILE | PATH) _nbdcrypt_offer_files -f ;;
    DIRECTORY) _nbdcrypt_offer_files -d ;;
    *'|'*)
        IFS='|' read -ra choices <<< "$1"
        _nbdcrypt_offer "${choices[@]}"
        ;;
    *)
        [[ ${2// (the default)/} =~ $list ]] || return 0
        IFS=', ' read -ra choices <<< "${BASH_REMATCH[0]/ or / }"
        _nbdcrypt_offer "${choices[@]}"
        ;;
    esac
}

# Set $verb from the words so far, or offer the command's next word.
_nbdcrypt_find_verb() {
    local line first second row='^  ([a-z]+)( ([a-z]+))?( |$)'
    while IFS= read -r line; do
        [[ $line =~ $row ]] || continue
        first=${BASH_REMATCH[1]} second=${BASH_REMATCH[3]}
        if ((COMP_CWORD == 1)); then
            [[ " ${COMPREPLY[*]} " == *" $first "* ]] || _nbdcrypt_offer "$first"
        elif [[ $first != "${COMP_WORDS[1]}" ]]; then
            continue
        elif [[ $second ]] && ((COMP_CWORD == 2)); then
            _nbdcrypt_offer "$second"
        elif [[ ! $second || $second == "${COMP_WORDS[2]}" ]]; then
            verb=("$first" ${second:+"$second"})
        fi
    done < <("$program" --help 2>/dev/null)
    ((COMP_CWORD == 1)) && [[ $current == -* ]] && _nbdcrypt_offer --help --version
    ((${#verb[@]}))
}

_nbdcrypt() {
    local program=${1/#\~/$HOME} current=${COMP_WORDS[COMP_CWORD]} IFS=$' \t\n'
    local verb=() operands=() line word pending='' count=0
    local -A values=([--help]='') texts=()
    COMPREPLY=()
    [[ $current == = ]] && current=''
    _nbdcrypt_find_verb || return 0

    local row='^  (--[a-z-]+) ([^ ]*) *(.*)'
    while IFS= read -r line; do
        if [[ $line == Usage:* ]]; then
            line=${line#"Usage: nbdcrypt ${verb[*]}"}
            read -ra operands <<< "${line%\[OPTION*}"
        elif [[ $line =~ $row ]]; then
            values[${BASH_REMATCH[1]}]=${BASH_REMATCH[2]}
            texts[${BASH_REMATCH[1]}]=${BASH_REMATCH[3]}
        fi
    done < <("$program" "${verb[@]}" --help 2>/dev/null)

    # Bash makes three words of --name=value, and of UUID=value.
    local first=$((1 + ${#verb[@]})) joined=''
    for word in "${COMP_WORDS[@]:first:COMP_CWORD-first}"; do
        if [[ $word == = ]]; then
            [[ $pending ]] || joined=yes
        elif [[ $pending || $joined ]]; then
            pending='' joined=''
        elif [[ $word == --* ]]; then
            [[ ${values[$word]} ]] && pending=$word
        else
            count=$((count + 1))
        fi
    done

    if [[ $pending ]]; then
        _nbdcrypt_offer_value "${values[$pending]}" "${texts[$pending]}"
    elif [[ $current == -* || ! ${operands[count]} ]]; then
        _nbdcrypt_offer "${!values[@]}"
    else
        # A NAME in first place is one that exists; later ones are new.
        ((count == 0)) && [[ ${operands[0]} == *NAME* ]] && _nbdcrypt_offer_names "${verb[0]}"
        case ${operands[count]} in
        *IMAGE* | *FILE*) _nbdcrypt_offer_files -f ;;
        *DIRECTORY*) _nbdcrypt_offer_files -d ;;
        esac
    fi
    return 0
}

complete -F _nbdcrypt nbdcrypt
