statement: "On GPT-2, held-out features that are predicted to be clean steer more cleanly on fresh contexts than a random control group, at p < 0.05."
source: "Duan, arXiv:2606.08365, its scripts' control, on its best case (the abstract gives no result for it)"
group: paper
studies: [gpt2-small, gpt2-mini]
statistic: {groups: screen_vs_random, y: fresh_cleanliness}
holds: {p_below: 0.05}
