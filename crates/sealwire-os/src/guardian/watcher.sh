# Kills a process's children once it has gone. Each line of stdin is "+ GROUP" or "- GROUP", and stdin
# ends with that process. Stdout is the lock for which its successor waits.
# $1 and $2 are the name of the mark's variable, and the start of its value.
trap '' HUP INT TERM

while read -r change group; do
    case $change in
        +) eval "group_$group=" ;;
        -) unset "group_$group" ;;
    esac
done
for variable in $(set); do
    case $variable in
        group_[0-9]*=*) variable=${variable%%=*}; kill -s KILL -- "-${variable#group_}" ;;
    esac
done

marked() {
    if [ -e /proc/self/environ ]; then
        for file in $(printf '%s\n' /proc/[0-9]*/environ | xargs grep -lsF "$1=$2"); do
            file=${file#/proc/}
            echo "${file%/environ}"
        done
    else
        ps -A -E -ww -o pid= -o command= | while read -r pid words; do
            case $words in *"$1=$2"*) echo "$pid" ;; esac
        done
    fi
}
# Again and again, since they may be forking. Those that are found twice have had their signal, or
# cannot be given one. The successor waits for them, and warns of them.
last=
while found=$(marked "$1" "$2"); [ -n "$found" ] && [ "$found" != "$last" ]; do
    kill -s KILL $found
    last=$found
done
