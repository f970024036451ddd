# Tables and a plot of speed-ups, from the lines of `race`, each after a peer and a form.

function remember(list, count, name) {
    if (!((count, name) in seen)) { seen[count, name]; list[++counts[count]] = name }
}

function in_units(bytes) {
    return bytes % 2^20 == 0 ? bytes / 2^20 " MiB" : bytes % 2^10 == 0 ? bytes / 2^10 " KiB" : bytes " B"
}

function mix(peer,    o) {
    printf "\n%s, the mix\n", peer
    for (o = 1; o <= counts["pattern"]; o++) printf "%-22s%11.2f\n", patterns[o], gains[peer, patterns[o]]
    print summaries[peer, "mixed"]
}

function grid(peer, form,    o, s, gain, logs) {
    printf "\n%-22s", peer ", " form
    for (s = 1; s <= counts["size"]; s++) printf "%11s", in_units(sizes[s])
    for (o = 1; o <= counts["op"]; o++) {
        printf "\n%-22s", ops[o]
        for (s = 1; s <= (ops[o] == "barrier" ? 1 : counts["size"]); s++) {
            gain = gains[peer, form, ops[o], ops[o] == "barrier" ? 0 : sizes[s]]
            printf "%11.2f", gain
            if (ops[o] != "barrier") logs[s] += log(gain)
        }
    }
    print "\n" summaries[peer, form]
    if (form == "nonblocking") for (s in logs) by_size[peer, s] = exp(logs[s] / (counts["op"] - 1))
}

function text(x, y, anchor, words) {
    printf "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words > plot
}

function box(x, y, width, height, colour) {
    printf "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/>\n", x, y, width, height, colour > plot
}

function draw(    width, floor, group, key, most, scale, p, s, x, height, bar, colours, names) {
    split("#0072b2 #e69f00 #009e73 #cc79a7", colours, " ")
    names["ucc"] = "UCC"; names["ompi"] = "Open MPI"; names["mpich"] = "MPICH"; names["impi"] = "Intel MPI"
    width = 720; floor = 250; group = (width - 60) / counts["size"]
    for (key in by_size) if (by_size[key] > most) most = by_size[key]
    scale = 175 / most; bar = int(0.8 * group / counts["peer"])
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"280\" font-family=\"sans-serif\" font-size=\"13\">\n", width > plot
    box(0, 0, width, 280, "white")
    text(40, 22, "start", "How many times faster rondel's nonblocking collectives are (geometric mean of eight, two ranks)")
    for (p = 1; p <= counts["peer"]; p++) {
        box(40 + (p - 1) * 140, 35, 12, 12, colours[p])
        text(57 + (p - 1) * 140, 46, "start", "than " names[peers[p]])
        for (s = 1; s <= counts["size"]; s++) {
            x = 40 + (s - 0.5) * group + (p - 1 - counts["peer"] / 2) * bar
            height = int(by_size[peers[p], s] * scale)
            box(x, floor - height, bar - 2, height, colours[p])
            text(x + bar / 2 - 1, floor - height - 4, "middle", sprintf("%.1f", by_size[peers[p], s]))
        }
    }
    for (s = 1; s <= counts["size"]; s++) text(40 + (s - 0.5) * group, floor + 19, "middle", in_units(sizes[s]))
    box(40, floor - scale, width - 60, 1, "black")
    text(34, floor - scale + 5, "end", "1×")
    print "</svg>" > plot
}

{ remember(peers, "peer", $1) }
$3 == "mean" { summaries[$1, $2] = substr($0, index($0, "mean")); next }
$2 == "mixed" { remember(patterns, "pattern", $3); gains[$1, $3] = $6; next }
{
    remember(ops, "op", $3)
    if ($3 != "barrier") remember(sizes, "size", $5)
    gains[$1, $2, $3, $5] = $6
}

END {
    for (p = 1; p <= counts["peer"]; p++) {
        mix(peers[p]); grid(peers[p], "nonblocking"); grid(peers[p], "blocking")
    }
    if (plot != "") draw()
}
