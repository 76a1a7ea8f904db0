#!/bin/sh
# The IPMI fence agents put their password on ipmitool's command line. So they are given none, and this as their
# ipmitool. It turns their -P '' into -E, with which ipmitool takes the password from IPMITOOL_PASSWORD.
previous=
for argument do
    shift
    if [ "$argument" = -P ]; then
        set -- "$@" -E
    elif [ "$previous" != -P ]; then
        set -- "$@" "$argument"
    fi
    previous=$argument
done
exec "$NODEMEND_IPMITOOL" "$@"
