# Fails on every delivery, in one of three ways, so that the dead letters fall into groups.
if .properties.quantity == 1 then error("no basket")
elif .properties.quantity == 2 then {event, entityType: "user", entityId: .userId, eventTime: "soon"}
else {event, entityType: "user", entityId: .customerId}
end
