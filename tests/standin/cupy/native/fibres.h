// Stacks that take turns on one host thread. A fibre's function never returns.

#if defined(__x86_64__) && !defined(PORTABLE_FIBRES)

// swapcontext makes a system call for the signal mask, which would be most of a launch's time.
struct Fibre { void** stack_pointer; };

extern "C" __attribute__((visibility("hidden"))) void switch_fibre(Fibre& from, Fibre& to);
asm(R"(
  .pushsection .text
switch_fibre:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

inline void start_fibre(Fibre& fibre, char* stack, unsigned long size, void (*function)()) {
  void** top = reinterpret_cast<void**>(stack + size);
  top[-2] = reinterpret_cast<void*>(function);  // leaves the stack aligned as a call does
  fibre.stack_pointer = top - 8;                // below it, the six registers
}

#else

#include <ucontext.h>

using Fibre = ucontext_t;

inline void switch_fibre(Fibre& from, Fibre& to) { swapcontext(&from, &to); }

inline void start_fibre(Fibre& fibre, char* stack, unsigned long size, void (*function)()) {
  getcontext(&fibre);
  fibre.uc_stack.ss_sp = stack;
  fibre.uc_stack.ss_size = size;
  makecontext(&fibre, function, 0);
}

#endif
