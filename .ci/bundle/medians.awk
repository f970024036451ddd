# Joins what flat.c printed and the pairs of runs that race kept: a line for each case, with its median times.
BEGIN { FS = OFS = "\t" }

NF == 3 { flat[$1 FS $2] = $3 }

NF == 8 {
    name = $1 FS $3
    if (!runs[name]++) names[++cases] = name
    insert(host, name, $4 + 0)
    insert(ours, name, $8 + 0)
}

function insert(sorted, name, value,  at) {
    for (at = runs[name]; at > 1 && sorted[name, at - 1] > value; at--) sorted[name, at] = sorted[name, at - 1]
    sorted[name, at] = value
}

END {
    for (i = 1; i <= cases; i++) {
        name = names[i]
        middle = int((runs[name] + 1) / 2)
        print ranks, name, host[name, middle], ours[name, middle], (name in flat ? flat[name] : "-")
    }
}
