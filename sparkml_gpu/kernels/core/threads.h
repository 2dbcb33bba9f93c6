// Shares a kernel's work among threads, and lets Ctrl-C end it.
#pragma once
#include <algorithm>
#include <functional>

#include "types.h"

// Throws if the call should end. Tasks are checked between; a long one calls this as it goes.
void check_interrupt();

// While it lives, this thread's `check_interrupt` asks `should_stop` ten times a second.
class Watch {
 public:
  explicit Watch(const std::function<bool()>* should_stop);
  ~Watch();
  void check();

 private:
  const std::function<bool()>* should_stop_;
  Watch* outer_;
  i64 asked_at_;
};

struct Threads {
  static constexpr i64 MOST = 1 << 16;

  i64 count = 1;

  // Runs work(task, thread) for each task below `n_tasks`. Threads, numbered below `count`, take
  // them in order as they fall free, so a result must not depend on which one ran what.
  void each(i64 n_tasks, const std::function<void(i64 task, i64 thread)>& work) const;

  // As `each`, but a thread begins with its own run of the tasks. From call to call it then works
  // on the same share of small data, which is still in its cache.
  void each_from_home(i64 n_tasks, const std::function<void(i64 task, i64 thread)>& work) const;

  // Runs work(start, stop, thread) over [0, size), in runs of `grain`.
  template <typename Work>
  void spread(i64 size, i64 grain, Work work) const {
    grain = std::max(grain, 1ll);
    each((size + grain - 1) / grain, [&](i64 task, i64 thread) {
      work(task * grain, std::min(size, (task + 1) * grain), thread);
    });
  }

  // The same from home, for the passes that follow one another over the same rows. Cores that do
  // not share their last cache are slow to hand lines over.
  template <typename Work>
  void spread_from_home(i64 size, i64 grain, Work work) const {
    each_from_home((size + grain - 1) / grain, [&](i64 task, i64 thread) {
      work(task * grain, std::min(size, (task + 1) * grain), thread);
    });
  }

  // No more threads than there are tasks, for a kernel that keeps memory for each.
  Threads at_most(i64 n_tasks) const { return {std::clamp(n_tasks, 1ll, count)}; }
};
