statement: "Held-out features that geometry predicts to be clean steer more cleanly on fresh contexts than those predicted to be messy, at p < 0.05."
source: "Duan, arXiv:2606.08365"
group: paper
statistic: {groups: screen, y: fresh_cleanliness}
holds: {p_below: 0.05}
