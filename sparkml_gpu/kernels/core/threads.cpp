// Each calling thread has helpers of its own. OpenMP's would not survive a fork.
#include "core/threads.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "core/binding.h"

namespace {

constexpr i64 MICROSECONDS_BETWEEN_ASKS = 100'000;
constexpr i64 MICROSECONDS_AWAKE = 1000;  // spans the Python between two small trees

i64 microseconds() {
  using namespace std::chrono;
  return duration_cast<std::chrono::microseconds>(steady_clock::now().time_since_epoch()).count();
}

// Whether `done` came to hold within a short wait that leaves the thread awake.
template <typename Done>
bool soon(Done done) {
  for (const i64 start = microseconds(); !done(); std::this_thread::yield()) {
    if (microseconds() - start > MICROSECONDS_AWAKE) return false;
  }
  return true;
}

struct Job;
thread_local Job* current_job = nullptr;
thread_local Watch* current_watch = nullptr;

struct Job {
  const std::function<void(i64, i64)>& work;
  const i64 n_tasks, n_threads;
  std::atomic<i64> next_task{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  template <typename Action>
  void attempt(Action action) {
    try {
      action();
    } catch (const std::exception&) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  void take_tasks(i64 thread) {
    current_job = this;
    attempt([&] {
      for (i64 task; (task = next_task++) < n_tasks; work(task, thread)) check_interrupt();
    });
    current_job = nullptr;
  }
};

class Pool {
 public:
  bool busy = false;

  ~Pool() {
    closing_ = true;
    announce();
    for (std::thread& helper : helpers_) helper.join();
  }

  void run(Job& job) {
    while (i64(helpers_.size()) + 1 < job.n_threads) {
      helpers_.emplace_back(&Pool::help, this, i64(helpers_.size()) + 1);
    }
    busy = true, job_ = &job;
    announce();
    job.take_tasks(0);
    job_ = nullptr;
    for (bool left = soon([&] { return n_inside_ == 0; }); !left; left = n_inside_ == 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      if (!job.failed) job.attempt(check_interrupt);
    }
    busy = false;
  }

 private:
  std::vector<std::thread> helpers_;
  std::mutex mutex_;
  std::condition_variable news_;
  std::atomic<u64> n_announced_{0};
  std::atomic<Job*> job_{nullptr};
  std::atomic<i64> n_inside_{0};
  std::atomic<bool> closing_{false};

  void announce() {
    const std::lock_guard lock(mutex_);
    ++n_announced_;
    news_.notify_all();
  }

  void help(i64 thread) {
    for (u64 seen = 0; !closing_;) {
      const auto has_news = [&] { return n_announced_ != seen || closing_; };
      if (!soon(has_news)) {
        std::unique_lock lock(mutex_);
        news_.wait(lock, has_news);
      }
      seen = n_announced_;
      ++n_inside_;
      if (Job* job = job_; job && thread < job->n_threads) job->take_tasks(thread);
      --n_inside_;
    }
  }
};

thread_local std::unique_ptr<Pool> pool;

// A child has none of the helpers, and their lock may be held: it abandons them.
[[maybe_unused]] const int on_fork = pthread_atfork(nullptr, nullptr, [] { (void)pool.release(); });

void release_threads() {
  if (pool && !pool->busy) pool.reset();
}

}  // namespace

EXPORT(release_threads)

Watch::Watch(const std::function<bool()>* should_stop)
    : should_stop_(should_stop), outer_(current_watch), asked_at_(microseconds()) {
  current_watch = this;
}

Watch::~Watch() { current_watch = outer_; }

void Watch::check() {
  if (!should_stop_ || microseconds() - asked_at_ < MICROSECONDS_BETWEEN_ASKS) return;
  if ((*should_stop_)()) throw std::runtime_error("it was interrupted");
  asked_at_ = microseconds();
}

void check_interrupt() {
  if (current_job && current_job->failed) throw std::runtime_error("another thread failed");
  if (current_watch) current_watch->check();
}

void Threads::each(i64 n_tasks, const std::function<void(i64, i64)>& work) const {
  if (count == 1 || n_tasks <= 1 || current_job || (pool && pool->busy)) {
    for (i64 task = 0; task < n_tasks; work(task++, 0)) check_interrupt();
    return;
  }
  if (!pool) pool = std::make_unique<Pool>();
  Job job{work, n_tasks, std::min(count, n_tasks)};
  pool->run(job);
  if (job.error) std::rethrow_exception(job.error);
}

void Threads::each_from_home(i64 n_tasks, const std::function<void(i64, i64)>& work) const {
  const i64 n_shares = at_most(n_tasks).count;
  struct alignas(64) Share {
    std::atomic<i64> n_taken{0};
  };
  std::vector<Share> shares(n_shares);
  each(n_shares, [&](i64, i64 thread) {
    for (i64 turn = 0; turn < n_shares; ++turn) {
      const i64 share = (thread + turn) % n_shares;
      const i64 first = n_tasks * share / n_shares, stop = n_tasks * (share + 1) / n_shares;
      for (i64 task; (task = first + shares[share].n_taken++) < stop; work(task, thread)) {
        check_interrupt();
      }
    }
  });
}
