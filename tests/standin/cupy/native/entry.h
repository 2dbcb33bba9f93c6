// Follows the kernel's source: tells Python its signature, and calls it with unpacked arguments.

namespace standin {

// `kind` is NumPy's letter, or 'V' for void and structs. Mirrored in _launch.py.
struct Parameter { bool is_pointer; char kind; unsigned char size; };

template <class T> struct Plain { using type = T; };
template <class T> struct Plain<const T> : Plain<T> {};
template <class T> struct Plain<volatile T> : Plain<T> {};

template <class T> constexpr Parameter describe(bool is_pointer, long) {
  if constexpr (__is_same(T, void) || __is_class(T) || __is_union(T)) {
    return {is_pointer, 'V', 0};
  } else if constexpr (__is_enum(T)) {
    return describe<__underlying_type(T)>(is_pointer, 0L);
  } else {
    char kind = __is_same(T, bool) ? 'b' : T(0.5) != T(0) ? 'f' : T(-1) < T(0) ? 'i' : 'u';
    return {is_pointer, kind, sizeof(T)};
  }
}

template <class T, class Element = typename T::Element>
constexpr Parameter describe(bool is_pointer, int) {
  return is_pointer ? describe<Element>(true, 0L) : Parameter{false, 'V', 0};
}

template <class T> constexpr Parameter parameter = describe<T>(false, 0);
template <class T> constexpr Parameter parameter<T*> = describe<typename Plain<T>::type>(true, 0);

template <class... Types>
__attribute__((no_sanitize("thread")))
int list_parameters(void (*)(Types...), Parameter* out) {
  static constexpr Parameter all[] = {parameter<Types>..., {}};
  __builtin_memcpy(out, all, sizeof all);
  return sizeof...(Types);
}

template <class... Types> constexpr int arity(void (*)(Types...)) { return sizeof...(Types); }

template <int... places> struct Places {};
template <int count> using PlacesBelow = Places<__integer_pack(count)...>;

template <class... Types, int... places>
__attribute__((no_sanitize("thread")))
void call(void (*kernel)(Types...), void** arguments, Places<places...>) {
  kernel(*static_cast<Types*>(arguments[places])...);
}

}  // namespace standin

#define STANDIN_EXPORT extern "C" __attribute__((externally_visible, no_sanitize("thread")))

STANDIN_EXPORT void standin_entry(void** arguments) {
  standin::call(standin_kernel, arguments, standin::PlacesBelow<standin::arity(standin_kernel)>());
}

STANDIN_EXPORT int standin_parameters(standin::Parameter* out) {
  return standin::list_parameters(standin_kernel, out);
}

STANDIN_EXPORT int standin_max_threads() { return standin_launch_bound; }
