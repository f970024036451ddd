# Tables and a plot of speed-ups, from lines of collbench.c that start with a peer and a run.

function remember(list, count, name) {
    if (!((count, name) in seen)) { seen[count, name]; list[++counts[count]] = name }
}

function median(values,    all, n, i, j, value) {
    n = split(values, all, " ")
    for (i = 2; i <= n; i++) {
        value = all[i] + 0
        for (j = i; j > 1 && all[j - 1] + 0 > value; j--) all[j] = all[j - 1]
        all[j] = value
    }
    return all[int((n + 1) / 2)] + 0
}

function mean_of_runs(logs, peer,    r, mean, means, least, most) {
    for (r = 1; r <= counts["run"]; r++) {
        mean = exp(logs[peer, runs[r]] / cases[peer, runs[r]])
        means = means " " mean
        if (r == 1 || mean < least) least = mean
        if (mean > most) most = mean
    }
    return sprintf("%.2f (%.2f to %.2f)", median(means), least, most)
}

function in_units(bytes) {
    return bytes % 2^20 == 0 ? bytes / 2^20 " MiB" : bytes % 2^10 == 0 ? bytes / 2^10 " KiB" : bytes " B"
}

function table(peer,    o, s, gain, worst, logs) {
    printf "\n%-22s", peer
    for (s = 1; s <= counts["size"]; s++) printf "%11s", in_units(sizes[s])
    for (o = 1; o <= counts["op"]; o++) {
        printf "\n%-22s", ops[o]
        for (s = 1; s <= (ops[o] == "barrier" ? 1 : counts["size"]); s++) {
            gain = median(gains[peer, ops[o], ops[o] == "barrier" ? 0 : sizes[s]])
            printf "%11.2f", gain
            if (worst == "" || gain < worst) worst = gain
            if (ops[o] != "barrier") logs[s] += log(gain)
        }
    }
    for (s in logs) by_size[peer, s] = exp(logs[s] / (counts["op"] - 1))
    printf "\nmean %s over its nonblocking calls, %s over its blocking ones; worst case %.2f\n",
        mean_of_runs(nonblocking, peer), mean_of_runs(blocking, peer), worst
}

function text(x, y, anchor, words) {
    printf "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x, y, anchor, words > plot
}

function box(x, y, width, height, colour) {
    printf "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/>\n", x, y, width, height, colour > plot
}

function draw(    width, floor, group, key, most, scale, p, s, x, height, colours, names) {
    split("#0072b2 #e69f00 #009e73", colours, " ")
    names["ucc"] = "UCC"; names["ompi"] = "Open MPI"; names["mpich"] = "MPICH"
    width = 720; floor = 250; group = (width - 60) / counts["size"]
    for (key in by_size) if (by_size[key] > most) most = by_size[key]
    scale = 175 / most
    printf "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"280\" font-family=\"sans-serif\" font-size=\"13\">\n", width > plot
    box(0, 0, width, 280, "white")
    text(40, 22, "start", "How many times faster rondel's nonblocking collectives are (geometric mean of eight, two ranks)")
    for (p = 1; p <= counts["peer"]; p++) {
        box(40 + (p - 1) * 140, 35, 12, 12, colours[p])
        text(57 + (p - 1) * 140, 46, "start", "than " names[peers[p]])
        for (s = 1; s <= counts["size"]; s++) {
            x = 40 + (s - 0.5) * group + (p - 1 - counts["peer"] / 2) * 34
            height = int(by_size[peers[p], s] * scale)
            box(x, floor - height, 32, height, colours[p])
            text(x + 16, floor - height - 4, "middle", sprintf("%.1f", by_size[peers[p], s]))
        }
    }
    for (s = 1; s <= counts["size"]; s++) text(40 + (s - 0.5) * group, floor + 19, "middle", in_units(sizes[s]))
    box(40, floor - scale, width - 60, 1, "black")
    text(34, floor - scale + 5, "end", "1×")
    print "</svg>" > plot
}

{
    remember(peers, "peer", $1); remember(runs, "run", $2); remember(ops, "op", $3)
    if ($3 != "barrier") remember(sizes, "size", $5)
    gains[$1, $3, $5] = gains[$1, $3, $5] " " $9
    nonblocking[$1, $2] += log($9); blocking[$1, $2] += log($10); cases[$1, $2]++
}

END {
    for (p = 1; p <= counts["peer"]; p++) table(peers[p])
    if (plot != "") draw()
}
