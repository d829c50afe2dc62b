statement: "Held-out features that are predicted to be clean steer more cleanly on fresh contexts than those predicted to be messy, on stability and collateral taken together, at p < 0.05."
source: "Duan, arXiv:2606.08365, abstract (all that is asked of Gemma, where it finds a partial gain)"
group: paper
statistic: {groups: screen, y: fresh_cleanliness}
holds: {p_below: 0.05}
