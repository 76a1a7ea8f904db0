"""The only words that code looks for in a message. Stored messages have them, so they must not change.

Anything else that a program needs is a field or a reason code.
"""

# A notification cuts a message off at these, since it has the commands and the output in full.
STAYS_CORDONED = "; stays cordoned until `"
LAST_LINES = "its last lines"

# Nothing but names follows these. So the API can hide those of other pools' Nodes, even once they are deleted.
PLACES_TAKEN = " at a time, now "
THE_CANARY = "the canary "
RETRY = "`nodemend retry "
FOR_NODE = "(for "

# How a key of `Fleet.set_aside` begins.
NODE, PROVIDER, RECEIVER, WATCH, CLOCK = "node ", "provider ", "receiver ", "the watch of ", "Redis's clock"
